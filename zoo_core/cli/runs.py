"""`zoo runs`, and `zoo show` for a run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from zoo_core.base.console import WARNING, format_metrics, format_score, say
from zoo_core.base.errors import UserError, a_few
from zoo_core.base.files import visible
from zoo_core.cli.output import print_json, print_lines, print_table
from zoo_core.cli.showing import spelled
from zoo_core.runs.describing import described, facts, scored_on
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.layout import WORKSPACE
from zoo_core.runs.result import lines_after_scores
from zoo_core.runs.stored import StoredModel

_DEEPEST, _MOST_OPTIONS = 3, 6


def list_runs(folder: str, stdout: TextIO, *, as_json: bool) -> None:
    if not (top := Path(folder).expanduser()).is_dir():
        raise UserError(f"There is no folder {folder}. Give one on this machine that holds runs.")
    groups: dict[str, list[tuple[StoredModel, dict[str, Any]]]] = defaultdict(list)
    for path in _found(top, _DEEPEST):
        try:
            run = StoredModel(path)
        except UserError as error:
            say(f"{path} is not listed: {error}", style="yellow")
            continue
        row = _row(run)
        groups[row["rows"] or ""].append((run, row))
    for group in groups.values():
        for run, row in group:
            alike = [other.options for other, _ in group if other.record["recipe"] == row["recipe"]]
            row["options"] = _differing(run, alike)
    if as_json:
        print_json([row for group in groups.values() for _, row in group], stdout)
    elif not groups:
        print_lines([f"There are no runs in {top.resolve()}."], stdout)
    else:
        for key in sorted(groups, key=lambda key: not key):
            _print_group([row for _, row in groups[key]], stdout)
        if len(groups.keys() - {""}) > 1:
            print_lines(["Each table is for other rows, so its scores cannot be compared with another's."], stdout)


def _found(folder: Path, depth: int) -> Iterator[Path]:
    if RunFolder(folder).exists():
        yield folder
    elif (folder / WORKSPACE).is_dir():
        say(f"{folder} is not listed, since its folds or its trials have not ended.", style="yellow")
    elif depth:
        with suppress(UserError):  # a folder that may not be read
            for path in visible(folder):
                if path.is_dir():
                    yield from _found(path, depth - 1)
                elif path.suffix == ".zoo":
                    yield path


def _row(run: StoredModel) -> dict[str, Any]:
    result, scored = run.result, scored_on(run) if run.result else None
    return {
        "run": run.source,
        **{key: run.record[key] for key in ("recipe", "status", "demo")},
        "step": run.step,
        "n": result.n if result else 0,
        "metrics": result.metrics if result else {},
        "intervals": result.intervals if result else {},
        "scored_on": scored and scored["about"],
        "rows": scored and scored["key"],
    }


def _differing(run: StoredModel, alike: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Its options in which some run of the same recipe differs. Those that the user chose come first."""
    chosen, options = run.record.get("chosen", ()), run.options
    keys = {key for other in alike for key in {*other, *options} if other.get(key) != options.get(key)}
    return {key: options[key] for key in sorted(keys & options.keys(), key=lambda key: (key not in chosen, key))}


def _print_group(rows: Sequence[Mapping[str, Any]], stdout: TextIO) -> None:
    cells = []
    for row in rows:
        metric = next(iter(row["metrics"]), None)
        # Recipes may put their metrics in another order, so each run shows the first run's where it has that.
        metric = next((name for name in rows[0]["metrics"] if name in row["metrics"]), metric)
        score = f"{metric} {format_score(row['metrics'][metric])}" if metric else ""
        score += f" ({format_score(*row['intervals'][metric])})" if metric in row["intervals"] else ""
        recipe = row["recipe"] if row["status"] == "finished" else f"{row['recipe']} ({row['status']})"
        options = a_few((f"{key}={spelled(value)}" for key, value in row["options"].items()), _MOST_OPTIONS)
        cells.append((row["run"], recipe, score, options))
    title = f"Scored on {rows[0]['scored_on']}" if rows[0]["rows"] else "Not scored"
    print_table(title, ("run", "recipe", "score", "options that differ"), cells, stdout)


def show_run(source: str, stdout: TextIO, *, as_json: bool) -> None:
    run = StoredModel(source)
    about, result, chosen = described(run), run.result, run.record.get("chosen")

    def origin(key: str) -> str:
        if key in run.record["origins"]:
            return run.record["origins"][key]
        if result and result.tuning and key in (*result.tuning["options"], "train.evaluate", "train.eval_every"):
            return "zoo tune"
        return "you or the default" if chosen is None else "you" if key in chosen else "the default"

    options = {key: {"value": value, "from": origin(key)} for key, value in run.options.items()}
    if as_json:
        print_json((asdict(result) if result else {"metrics": {}}) | about | {"options": options}, stdout)
        return
    print_table(f"{source} ({about['status']})", ("", ""), facts(about), stdout)
    if result and result.metrics:
        print_lines([format_metrics(result.metrics)], stdout, "bold")
        print_lines([*lines_after_scores(result), ""], stdout)
    if result and result.trials:
        trials = [
            (number, format_score(trial["score"]) if trial["status"] == "complete" else trial["status"], _set(trial))
            for number, trial in enumerate(result.trials, 1)
        ]
        print_table("Trials, scored on the folds that chose among them", ("", "", ""), trials, stdout)
    if warnings := result.warnings if result else run.record.get("warnings"):
        print_lines([*(WARNING + warning for warning in warnings), ""], stdout, "yellow")
    rows = [
        (key, spelled(each["value"]), each["from"]) for key, each in options.items() if each["from"] != "the default"
    ]
    print_table("Options, besides those that have their defaults", ("key", "value", "from"), rows, stdout)


def _set(trial: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={spelled(value)}" for key, value in trial["options"].items()) or "the defaults"
