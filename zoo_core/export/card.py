"""A model card: what a model was trained on, how it scored, and what it needs."""

import json
import re

from zoo_core.base.console import format_score
from zoo_core.base.errors import a_few
from zoo_core.config.registry import OUR_PACKAGE
from zoo_core.data.labels import Labels
from zoo_core.runs.describing import described, facts
from zoo_core.runs.result import about_sure
from zoo_core.runs.stored import StoredModel

CARD = "README.md"
_MOST_LABELS = 100


def model_card(run: StoredModel, name: str, *, needs_zoo: bool) -> str:
    """It names no folder of the user's, and quotes no row. Without `needs_zoo`, it begins with the hub's metadata."""
    about, result = described(run), run.result
    blocks = [] if needs_zoo else [_metadata(about["start"] if about["revision"] else None)]
    rows = [(title if needs_zoo or title != "Needs" else "Trained with", text) for title, text in facts(about)]
    blocks += [f"# {_text(name)}", "\n".join(f"- **{title}:** {_text(text)}" for title, text in rows)]
    if labels := Labels.find(run.assets):
        blocks[-1] += f"\n- **Labels:** {_text(a_few(labels.names, _MOST_LABELS))}"
    if result and result.metrics:
        scores = [
            f"| {_text(metric)} | {format_score(value)} | {format_score(*result.intervals.get(metric, [None]))} |"
            for metric, value in result.metrics.items()
        ]
        blocks += ["## Scores", "\n".join(["| Metric | Score | 95% interval |", "| --- | --- | --- |", *scores])]
        if result.without_overlap:
            blocks.append("Some of the scored rows also stand in the training data, which flatters these scores.")
        if result.folds:
            blocks.append(f"They are those of {len(result.folds)} folds. This model was then trained on all the rows.")
        if result.sure:
            blocks.append(about_sure(result.sure))
    if needs_zoo:
        blocks += [
            "## Use",
            "Every zoo command that reads a run takes this file, such as `zoo predict` and `zoo serve`.",
        ]
        if plugins := [package for package in about["packages"] if package not in (OUR_PACKAGE, "mindspore")]:
            blocks.append(
                f"Get {_text(' and '.join(plugins))} from whoever gave you this model. A package of that name on a "
                "public index may be a stranger's."
            )
    return "\n\n".join(blocks) + "\n"


def _metadata(base_model: str | None) -> str:
    base = [f"base_model: {json.dumps(base_model.partition('@')[0])}"] if base_model else []
    return "\n".join(["---", *base, "tags: [mindspore]", "---"])


def _text(text: str) -> str:
    """Markdown that shows a text as it is."""
    return re.sub(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
