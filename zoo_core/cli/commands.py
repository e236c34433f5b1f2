"""One function for each command. Each imports what it needs, so that `zoo list` never waits for MindSpore."""

import os
import time
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

import zoo_core
from zoo_core.base.console import format_metrics, format_score, say
from zoo_core.base.errors import UserError, missing_extra
from zoo_core.cli.output import print_json, print_lines, print_table
from zoo_core.config import registry
from zoo_core.runs.result import lines_after_scores

_NOT_FOR_TRAIN = ("command", "json", "debug", "options")
_NOT_WRITTEN = (".xls", ".ods")  # they would get JSON lines under a name that says otherwise


def _list(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.listing import list_entries

    list_entries(args.kind and args.kind.removesuffix("s"), stdout, check=args.check, as_json=args.json)


def _show(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.runs import show_run
    from zoo_core.cli.showing import describe, print_description

    is_recipe = registry.bare(args.recipe) in {entry.name for entry in registry.entries("recipe")}
    if not is_recipe and ("/" in args.recipe or Path(args.recipe).exists()):
        if args.preset or args.options:
            raise UserError(f"--preset and --set are for a recipe, and {args.recipe} is none. Leave them out.")
        show_run(args.recipe, stdout, as_json=args.json)
        return
    description = describe(args.recipe, args.preset, dict(args.options))
    (print_json if args.json else print_description)(description, stdout)


def _train(args: Namespace, stdout: TextIO) -> None:
    flags = {name: value for name, value in vars(args).items() if name not in _NOT_FOR_TRAIN}
    result = zoo_core.train(**flags, options=dict(args.options))
    if args.json:
        print_json(asdict(result), stdout)


def _tune(args: Namespace, stdout: TextIO) -> None:
    began, tune = time.monotonic(), zoo_core.tune  # importing it takes some of the time
    flags = {name: value for name, value in vars(args).items() if name not in _NOT_FOR_TRAIN}
    flags["time"], flags["search"] = max(args.time - (time.monotonic() - began), min(args.time, 1)), dict(args.search)
    result = tune(**flags, options=dict(args.options))
    if args.json:
        print_json(asdict(result), stdout)


def _runs(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.runs import list_runs

    list_runs(args.folder, stdout, as_json=args.json)


def _audit(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.auditing.audit import audited
    from zoo_core.cli.answers import holds_answers, print_answers, save_doubts
    from zoo_core.cli.readable import print_doubts
    from zoo_core.inference.loaded_run import load_run
    from zoo_core.runs.destination import Destination

    if args.out:
        _check_suffix(args.out, (*_NOT_WRITTEN, ".npy", ".h5", ".hdf5"))
    run = load_run(args.run, device=args.device)
    if args.out:
        destination = Destination(args.out, run.inputs())
        destination.is_ours = destination.by_content(holds_answers)
        destination.check([destination.name])
    with audited(run) as (doubts, split):
        if args.out:
            with destination.staged() as out:
                save_doubts(doubts, out, split)
            say(f"The {len(doubts):,} rows are in {args.out}, the most doubtful first.")
    if args.json:
        print_json(doubts, stdout)
    elif not args.out and stdout.isatty():
        print_doubts(doubts, run.config.flat().get("data.label", ""), stdout)
    elif not args.out:
        print_answers(doubts, stdout)


def _check_suffix(out: str, refused: Sequence[str]) -> None:
    if Path(out).suffix.lower() in refused:
        raise UserError(f"zoo does not write {Path(out).suffix} files. Use .csv, .xlsx, .parquet or .jsonl.")


def _load(args: Namespace, precision: Any = "float32") -> "zoo_core.TrainedModel":
    return zoo_core.load(
        args.run, device=args.device, average=args.average, options=dict(args.options), precision=precision
    )


def _eval(args: Namespace, stdout: TextIO) -> None:
    model = _load(args, args.precision)
    result, precision, exact = model.evaluate(args.data, batch_size=args.batch_size), model.precision, None
    del model
    if args.precision and precision != "float32":
        say(f"Scoring in float32 too, to show what {precision} costs.")
        exact = _load(args, "float32").evaluate(args.data, batch_size=args.batch_size)
        result = replace(result, warnings=list(dict.fromkeys([*result.warnings, *exact.warnings])))
    if args.json:
        beside = exact and {key: getattr(exact, key) for key in ("metrics", "intervals", "examples_per_second")}
        print_json(asdict(result) | {"precision": precision} | ({"float32": beside} if beside else {}), stdout)
    else:
        demo = " (a demo run)" if result.demo else ""
        how = "" if precision == "float32" else f" in {precision}"
        scores = f"Step {result.step} on {result.n:,} rows{how}{demo}: {format_metrics(result.metrics)}"
        print_lines([scores, *lines_after_scores(result)], stdout)
        if exact:
            changes = ", ".join(f"{name} {value - exact.metrics[name]:+.4f}" for name, value in result.metrics.items())
            rates = result.examples_per_second, exact.examples_per_second
            speed = f"; {rates[0] / rates[1]:.1f} times as fast" if rates[0] and rates[1] else ""
            print_lines([f"{precision} against float32: {changes}{speed}"], stdout)


def _predict(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.answers import holds_answers, print_answers, save_answers
    from zoo_core.cli.readable import print_as_written, print_readably
    from zoo_core.cli.tables import TABLES
    from zoo_core.data.splits import prediction_split
    from zoo_core.inference.loaded_run import load_run
    from zoo_core.inference.model import writer_of
    from zoo_core.runs.destination import Destination

    if args.out:
        _check_suffix(args.out, _NOT_WRITTEN)
    if args.submission and (not args.data or args.keep or args.embed or args.top_k or args.explain):
        raise UserError(
            "--submission answers a test file. Give that with --data, and leave --keep, --embed, --top-k and "
            "--explain out."
        )
    run = load_run(
        args.run, device=args.device, average=args.average, options=dict(args.options), precision=args.precision
    )
    if args.submission:
        _check_submission(args, run.config.data.leaderboards)
    if args.out:
        # An INPUT may be an image's path, or a folder of images.
        inputs = [*run.inputs(args.data), *filter(os.path.exists, args.inputs)]
        destination = Destination(args.out, inputs, force=args.force)
        destination.is_ours = destination.by_content(holds_answers)
        destination.check([destination.name])
    if run.stored.record["demo"]:
        say("This run is a demo, so it knows only inputs like those of its generated sample.")
    model = zoo_core.TrainedModel(run)
    is_for_a_person = stdout.isatty() and not (args.json or args.out or args.keep or args.embed) and args.data is None
    if is_for_a_person and args.inputs and not (args.top_k or args.explain) and (writer := writer_of(model)):
        print_as_written(writer, args.inputs, stdout)
        return
    wanted = {"keep": args.keep, "embed": args.embed, "top_k": args.top_k, "explain": args.explain}
    answers: Any = model.stream(args.inputs or None, data=args.data, batch_size=args.batch_size, **wanted)
    if is_for_a_person:
        print_readably(answers, stdout, args.top_k)
        return
    answers = list(answers) if args.json else answers
    lines = (f"{line}\n" for line in run.config.data.submission(args.submission, answers)) if args.submission else None
    if args.out:
        with destination.staged() as out:
            if lines:
                out.write_text("".join(lines), encoding="utf-8", newline="\n")
            else:
                needs_source = args.data and out.suffix.lower() in TABLES
                source = prediction_split(*run.other_data(args.data, labels=False)) if needs_source else None
                save_answers(answers, out, source, ranked=bool(args.top_k))
        say(f"The predictions are in {args.out}.")
    if args.json:
        print_json(answers, stdout)
    elif lines and not args.out:
        stdout.writelines(lines)
    elif not args.out:
        print_answers(answers, stdout)


def _check_submission(args: Namespace, leaderboards: Mapping[str, str]) -> None:
    if args.submission not in leaderboards:
        remedy = f"Use {' or '.join(leaderboards)}." if leaderboards else "Leave --submission out."
        raise UserError(f"The leaderboard {args.submission} has no task for this recipe. {remedy}")
    suffix = leaderboards[args.submission]
    if (args.json and not args.out) or (args.out and Path(args.out).suffix.lower() not in (suffix, f"{suffix}l")):
        raise UserError(f"This leaderboard takes a {suffix} file. Name one with --out NAME{suffix}.")


def _import(args: Namespace, stdout: TextIO) -> None:
    result = zoo_core.import_model(args.recipe, args.weights, out=args.out, data=args.data, options=dict(args.options))
    if args.json:
        print_json(asdict(result), stdout)


def _export(args: Namespace, stdout: TextIO) -> None:
    options = {"batch_size": args.batch_size, "length": args.length, "precision": args.precision, "force": args.force}
    description = _load(args).export(args.format, args.out, **options)
    if args.json:
        print_json({"run": args.run, "out": args.out, **description}, stdout)


def _serve(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.serving.limits import Limits

    modules = ("fastapi", "uvicorn", "httptools", "greenlet", "orjson", "prometheus_client", "python_multipart")
    if not all(map(find_spec, modules)):
        packages = "fastapi 'uvicorn[standard]' greenlet orjson prometheus-client python-multipart"
        raise missing_extra("Serving", "serve", packages)
    from zoo_core.serving.server import serve

    def load(run: str) -> "zoo_core.TrainedModel":
        options = dict(args.options)
        if args.batch_size is not None:
            options["train.eval_batch_size"] = args.batch_size
        return zoo_core.load(run, device=args.device, average=args.average, options=options, precision=args.precision)

    def on_ready(description: dict[str, Any]) -> None:
        if args.json:
            print_json(description, stdout)
            stdout.flush()

    limits = Limits(
        **{name.removeprefix("max_"): value for name, value in vars(args).items() if name.startswith("max_")}
    )
    address = {"host": args.host, "port": args.port, "guarded_elsewhere": args.guarded_elsewhere}
    serve(args.runs, load, **address, limits=limits, on_ready=on_ready)


def _report(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.report.page import write_report

    found = write_report(args.runs, args.out)
    for compared in found["comparisons"]:
        if compared["metric"]:
            first, second = compared["runs"]
            gain = f"{format_score(compared['gain'])} in {compared['metric']} ({format_score(*compared['interval'])})"
            say(f"The gain of {first} over {second} is {gain}. {compared['verdict']}")
    say(f"The report is {args.out}.")
    if args.json:
        print_json({"runs": args.runs, "out": args.out, **found}, stdout)


def _new(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.scaffold import write_plugin

    folder = write_plugin(args.name, args.kind)
    if args.json:
        print_json({"folder": str(folder), "recipe": args.name}, stdout)


def _check(args: Namespace, stdout: TextIO) -> int:
    report = zoo_core.check(args.recipe, kind=args.kind, options=dict(args.options))
    if args.json:
        print_json({"passed": report.passed, **asdict(report)}, stdout)
    else:
        rows = [
            (name, f"FAILED. {report.failures[name]}" if name in report.failures else "ok") for name in report.checks
        ] + [(name, f"skipped. {reason}") for name, reason in report.skipped.items()]
        rows += [("slow", part) for part in report.slow]
        print_table(f"zoo check {args.recipe}", ("", ""), rows, stdout)
    return 0 if report.passed else 2


def _doctor(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.doctor import examine

    examine(stdout, as_json=args.json)


def _cache(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.caching import show_cache

    show_cache(stdout, clear=args.clear, as_json=args.json)


def _completion(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.completion import completion_script

    script = completion_script(args.shell)
    if args.json:
        print_json({"shell": args.shell, "script": script}, stdout)
    else:
        print(script, file=stdout)


COMMANDS: dict[str, Callable[[Namespace, TextIO], int | None]] = {
    "list": _list,
    "show": _show,
    "train": _train,
    "tune": _tune,
    "runs": _runs,
    "audit": _audit,
    "eval": _eval,
    "predict": _predict,
    "import": _import,
    "export": _export,
    "serve": _serve,
    "report": _report,
    "new": _new,
    "check": _check,
    "doctor": _doctor,
    "cache": _cache,
    "completion": _completion,
}
