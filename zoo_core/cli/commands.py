"""One function for each command. Each imports what it needs, so that `zoo list` never waits for MindSpore."""

from argparse import Namespace
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

import zoo_core
from zoo_core.cli.output import check_destination, check_not_an_input, print_json, print_table
from zoo_core.console import format_metrics, say
from zoo_core.errors import UserError

_NOT_FOR_TRAIN = ("command", "json", "debug", "options")
_NOT_WRITTEN = (".xlsx", ".xls", ".tsv", ".parquet")  # they would get JSON lines under a name that says otherwise


def _list(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.listing import list_entries

    list_entries(args.kind and args.kind.removesuffix("s"), stdout, check=args.check, as_json=args.json)


def _show(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.showing import describe, print_description

    description = describe(args.recipe, args.preset, dict(args.options))
    (print_json if args.json else print_description)(description, stdout)


def _train(args: Namespace, stdout: TextIO) -> None:
    flags = {name: value for name, value in vars(args).items() if name not in _NOT_FOR_TRAIN}
    result = zoo_core.train(**flags, options=dict(args.options))
    if args.json:
        print_json(asdict(result), stdout)


def _load(args: Namespace) -> "zoo_core.TrainedModel":
    return zoo_core.load(args.run, device=args.device, average=args.average, options=dict(args.options))


def _eval(args: Namespace, stdout: TextIO) -> None:
    result = _load(args).evaluate(args.data, batch_size=args.batch_size)
    if args.json:
        print_json(asdict(result), stdout)
    else:
        demo = " (a demo run)" if result.demo else ""
        print(f"Step {result.step} on {result.n:,} rows{demo}: {format_metrics(result.metrics)}", file=stdout)
        for metric, signature in result.signatures.items():
            print(f"{metric}: {signature}", file=stdout)


def _predict(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.answers import print_answers, save_answers
    from zoo_core.storage.buckets import destination

    if args.out and Path(args.out).suffix.lower() in _NOT_WRITTEN:
        raise UserError(f"zoo does not write predictions as {Path(args.out).suffix}. Use .csv, .jsonl or .hdf5.")
    with destination(args.out) if args.out else nullcontext() as out:
        if out:
            check_destination(out, args.data, args.run)
        answers: Any = _load(args).stream(args.inputs or None, data=args.data, batch_size=args.batch_size)
        answers = list(answers) if args.json else answers
        if out:
            save_answers(answers, out)
    if out:
        say(f"The predictions are in {args.out}.")
    if args.json:
        print_json(answers, stdout)
    elif not out:
        print_answers(answers, stdout)


def _import(args: Namespace, stdout: TextIO) -> None:
    result = zoo_core.import_model(args.recipe, args.weights, out=args.out, data=args.data, options=dict(args.options))
    if args.json:
        print_json(asdict(result), stdout)


def _export(args: Namespace, stdout: TextIO) -> None:
    check_not_an_input(Path(args.out), args.run)
    description = _load(args).export(args.format, args.out, batch_size=args.batch_size, length=args.length)
    if args.json:
        print_json({"run": args.run, "out": args.out, **description}, stdout)


def _report(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.folders import write_text
    from zoo_core.report.page import page
    from zoo_core.storage.buckets import destination

    with destination(args.out) as out:
        check_destination(out, *args.runs)
        write_text(out, page(args.runs))
    say(f"The report is {args.out}.")
    if args.json:
        print_json({"runs": args.runs, "out": args.out}, stdout)


def _new(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.scaffold import write_plugin

    folder = write_plugin(args.name)
    if args.json:
        print_json({"folder": str(folder), "recipe": args.name}, stdout)


def _check(args: Namespace, stdout: TextIO) -> int:
    report = zoo_core.check(args.recipe)
    if args.json:
        print_json({"passed": report.passed, **asdict(report)}, stdout)
    else:
        rows = [
            (name, f"FAILED. {report.failures[name]}" if name in report.failures else "ok") for name in report.checks
        ]
        print_table(f"zoo check {args.recipe}", ("", ""), rows, stdout)
    return 0 if report.passed else 2


def _doctor(args: Namespace, stdout: TextIO) -> None:
    from zoo_core.cli.doctor import examine

    examine(stdout, as_json=args.json)


COMMANDS: dict[str, Callable[[Namespace, TextIO], int | None]] = {
    "list": _list,
    "show": _show,
    "train": _train,
    "eval": _eval,
    "predict": _predict,
    "import": _import,
    "export": _export,
    "report": _report,
    "new": _new,
    "check": _check,
    "doctor": _doctor,
}
