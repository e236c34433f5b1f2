"""Puts the page together."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np

from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import warn
from zoo_core.base.errors import UserError
from zoo_core.inference.cases import sources
from zoo_core.inference.loaded_run import load_run
from zoo_core.report.cases import Paired, reviewed
from zoo_core.report.charts import COLOURS, bars, chart
from zoo_core.report.comparison import comparison_table, comparisons
from zoo_core.report.findings import findings
from zoo_core.report.markup import Html, joined, table, tag
from zoo_core.report.summary import summary_of, summary_table, warning_list
from zoo_core.runs.destination import Destination
from zoo_core.runs.stored import StoredModel

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_BARS = 25


def write_report(names: Sequence[str], out: str) -> dict[str, Any]:
    """Returns each run's row of the table at the top as `results`, and the `comparisons` of the runs."""
    runs = list(map(StoredModel, names))
    inputs = [place for run in runs for place in run.data] + [run.source for run in runs if run.is_packed]
    destination = Destination(out, inputs)
    destination.is_ours = destination.by_content(lambda start: b"<title>zoo report" in start)
    destination.check([destination.name])
    with destination.staged() as file:
        examined = [_examined(run, number, paired=len(runs) > 1) for number, run in enumerate(runs)]
        sections, counts, scores = zip(*examined, strict=True)
        summaries, compared = list(map(summary_of, runs, counts)), comparisons(runs, scores)
        page = _page(runs, summaries, comparison_table(compared), sections)
        file.write_text(page, encoding="utf-8", errors="backslashreplace")
    return {"results": summaries, "comparisons": compared}


def _page(
    runs: Sequence[StoredModel], summaries: Sequence[Mapping[str, Any]], compared: Html, sections: Sequence[Html]
) -> str:
    names = [run.source for run in runs]
    titles = [
        joined([tag("span", "●\N{NO-BREAK SPACE}", style=f"color: {COLOURS[number % len(COLOURS)]}"), name])
        for number, name in enumerate(names)
    ]
    body = [tag("h1", "zoo report"), summary_table(titles, summaries), compared, warning_list(titles, summaries)]
    body += [tag("h2", "Training"), _curves(runs), _options(titles, runs)]
    for colour, (title, run, summary, section) in enumerate(zip(titles, runs, summaries, sections, strict=True)):
        if section:
            body += [tag("h2", title, f", step {run.step:,}"), _importance(summary, colour), section]
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        Html('<meta name="viewport" content="width=device-width">'),
        tag("title", f"zoo report: {', '.join(names)}"),
        tag("style", Html(files("zoo_core.report").joinpath("style.txt").read_text(encoding="utf-8"))),
    ]
    return "<!doctype html>\n" + tag("html", tag("head", *head), tag("body", *body), lang="en")


def _curves(runs: Sequence[StoredModel]) -> Html:
    curves: dict[str, dict[int, list[tuple[float, float]]]] = {}
    for number, run in enumerate(runs):
        for line in run.run.logged():
            values = {"Training loss": line["loss"], "Learning rate": line["lr"]} if "loss" in line else {}
            values |= {f"Scored {name}": value for name, value in line.get("metrics", {}).items()}
            if held_out := line.get("held_out_losses"):
                values["Loss on held-out training rows"] = np.mean(np.array(list(held_out.values()), float))
            for title, value in values.items():
                curves.setdefault(title, {}).setdefault(number, []).append((line["step"], value))
    curves = {title: series for title, series in curves.items() if sum(map(len, series.values())) > 1}
    charts = [
        chart(title, "step", {n: np.array(p, float) for n, p in series.items()}) for title, series in curves.items()
    ]
    return tag("div", *charts, class_="beside") if charts else tag("p", "There is no log of training.")


def _importance(summary: Mapping[str, Any], colour: int) -> Html:
    if not (losses := summary["importance"]):
        return Html()
    about = f"How much worse {next(iter(summary['metrics']))} gets when a column is shuffled among the scored rows"
    some = f" ({_MOST_BARS} of {len(losses):,} columns)" if len(losses) > _MOST_BARS else ""
    return joined([tag("h3", "Which columns matter"), bars(about + some, list(losses.items())[:_MOST_BARS], colour)])


def _examined(run: StoredModel, colour: int, *, paired: bool) -> tuple[Html, int | None, Paired | None]:
    """Returns a run's section, how many rows were scored, and its scores for a `paired` test.

    If its plugin or data is gone, the section says so.
    """
    try:
        with scratch_folder() as scratch:
            review = reviewed(load_run(run.source), scratch, paired=paired)
            if not (review.cases and review.split):
                return Html(), None, review.paired
            return findings(review.cases, colour, partial(sources, review.split)), len(review.cases), review.paired
    except UserError as error:
        warn(f"The report shows no predictions of {run.source}. {error}")
        return tag("p", f"Its predictions cannot be shown. {error}"), None, None


def _options(titles: Sequence[Html], runs: Sequence[StoredModel]) -> Html:
    def spelled(options: Mapping[str, Any], key: str) -> str:
        value = options.get(key, "")
        return value if isinstance(value, str) else json.dumps(value)

    keys = sorted({key for run in runs for key in run.options})
    rows = [(key, *(spelled(run.options, key) for run in runs)) for key in keys]
    differing = [row for row in rows if len(set(row[1:])) > 1]
    shown = [tag("h3", "Those that differ"), table(("option", *titles), differing)] if differing else []
    everything = tag("details", tag("summary", "All options"), table(("option", *titles), rows))
    return tag("section", tag("h2", "Options"), *shown, everything, class_="options")
