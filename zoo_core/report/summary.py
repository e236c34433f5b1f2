"""The table at the top: each run with its scores."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from zoo_core.report.markup import Html, table
from zoo_core.runs.checkpoints import Checkpoint, Damaged
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.stored import StoredModel
from zoo_core.training.state import Progress


def summary_of(run: StoredModel, rows_scored: int | None) -> dict[str, Any]:
    result = run.record["result"] or {}
    summary = {
        "run": run.source,
        **{key: run.record[key] for key in ("recipe", "demo", "status")},
        **{key: result.get(key) for key in ("step", "examples_per_second", "n")},
        "scored_step": Checkpoint(Path(result["checkpoint"])).step if result.get("metrics") else None,
        "metrics": result.get("metrics", {}),
    }
    # Only a command that ends well writes a result, so any that such a run has is from before its last resume.
    if run.record["status"] in ("training", "interrupted", "failed") and not run.is_packed:
        with suppress(Damaged):  # training may remove a checkpoint meanwhile
            summary |= _so_far(run.run)
        summary["n"] = (summary["n"] or rows_scored) if summary["metrics"] else None
    return summary


def _so_far(run: RunFolder) -> dict[str, Any]:
    """The best checkpoint's scores. Where scores choose no checkpoint, as on a test split, the latest."""
    last, best = run.checkpoints.all()[-1], run.checkpoints.best()
    assert best is not None
    step, scores = last.step, dict[str, Any]()
    for line in run.logged():
        step = max(step, line["step"])
        scores = {"scored_step": line["step"], "metrics": line["metrics"]} if "metrics" in line else scores
    if metrics := best.manifest["progress"].get("metrics"):
        scores = {"scored_step": best.step, "metrics": metrics}
    return {"step": step, "examples_per_second": Progress(**last.manifest["progress"]).examples_per_second, **scores}


def summary_table(titles: Sequence[Html], summaries: Sequence[Mapping[str, Any]]) -> Html:
    """The scores stand next to the names, so they are the last thing that a narrow window hides."""
    metrics = list(dict.fromkeys(name for run in summaries for name in run["metrics"])) or ["score"]
    rows = []
    for title, run in zip(titles, summaries, strict=True):
        scores = [run["metrics"].get(name) for name in metrics]
        if not run["metrics"]:
            scores[0] = "not scored"
        facts = [run[key] for key in ("scored_step", "n", "status", "step", "examples_per_second")]
        rows.append((title, *scores, *facts, f"{run['recipe']} (demo)" if run["demo"] else run["recipe"]))
    header = ("run", *metrics, "step scored", "rows scored", "status", "steps", "examples/s", "recipe")
    return table(header, rows, "cards runs")
