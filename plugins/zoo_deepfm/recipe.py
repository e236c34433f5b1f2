"""`deepfm-criteo`, and DeepFM's train-step cell."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge

from zoo_core import Dataset, Labels, Model, Phase, Recipe, Setup, Splits, UserError, Weights, WrapCell, say
from zoo_datasets import Clicks, Features
from zoo_deepfm.samples import write_visits
from zoo_models import DeepFm
from zoo_tables import DeepFmTask, PenalisedLoss, TwoClasses

_SMALL = {
    "recipe.buckets": 12,
    "recipe.min_count": 2,
    "model.embedding": 8,
    "model.tower": (32, 16),
    "schedule.name": "polynomial",
    "train.batch_size": 128,
    "train.lr": 0.01,
    "train.eval_batch_size": 1024,
}


class DeepFmStep(WrapCell):
    """DeepFM's step: a fixed loss scale of 1024 for its float16 tower, and no clipping."""

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {"fixed-loss-scale": {"scale": 1024.0}}


class DeepFmCriteo(Recipe):
    """Train DeepFM to predict clicks, on Criteo or on your own table with two labels."""

    model_kind: ClassVar[type[Model]] = DeepFm
    data_kind: ClassVar[type[Dataset]] = Clicks
    loss: ClassVar[str] = "log loss, plus an L2 penalty on the two tables"
    real_data: ClassVar[str] = "criteo"
    # These are ModelZoo's.
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "deepfm",
        "data.name": "clicks",
        "optimizer.name": "adam",
        "optimizer.eps": 5e-8,
        "wrap_cells.deepfm-step": True,
        "train.batch_size": 16_000,
        "train.eval_batch_size": 4000,
        "train.epochs": 5,
        "train.lr": 5e-4,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _SMALL | {"train.epochs": 8},
        "tiny": _SMALL | {"model.dropout": 0.1, "train.steps": 60, "train.eval_every": 0},
        "cpu": _SMALL | {"recipe.min_count": 0, "train.eval_every": 0, "train.budget": 40_000_000},
        "tinyms": {"recipe.l2": 1e-6, "model.dropout": 0.1},
    }

    l2: Annotated[float, Ge(0)] = 8e-5
    """Strength of the penalty on the two tables."""
    min_count: Annotated[int, Ge(0)] = 101
    """A category gets an id of its own if the training rows have it this often. 0 chooses by the number of rows."""
    buckets: Annotated[int, Ge(0)] = 0
    """Above 0, a number becomes one of so many categories, by quantile. At 0 it is divided by its column's largest."""
    allow_unknown: tuple[str, ...] = ()
    """Columns, or `all`, in which `predict`, `eval` and `serve` accept many rows although none of them is known."""

    def write_sample(self, folder: Path) -> None:
        write_visits(folder)

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if setup.start is not None:
            self._follow(setup, setup.start).save(setup.assets)
            return
        assert data is not None

        def learn(folder: Path) -> None:
            Features.learn(
                data.train.chunks("Counting"), min_count=self.min_count, buckets=self.buckets, scratch=folder
            ).save(folder)

        features = Features.load(setup.cached(data.train, learn, "features"))
        if not 0 < features.clicks < features.rows:
            raise UserError(
                f"Every row of {data.train.origin} has the same label, so there is nothing to learn. Check the data."
            )
        features.save(setup.assets)
        if classes := setup.config.value("data.classes"):
            Labels(classes).save(setup.assets)
        # The user may ask for spare rows. Records need them: they do not say how many ids there are besides their own.
        spare = setup.given("model.vocab_size") or features.largest_id is not None
        rows = max(features.vocab_size, setup.config.value("model.vocab_size") if spare else 0)
        setup.settle({"model.vocab_size": rows}, "this data")
        say(
            f"{features.fields} fields and {setup.config.value('model.vocab_size'):,} ids. "
            f"{features.clicks / features.rows:.1%} of the rows are clicks."
        )
        if setup.config.preset == "cpu":
            setup.prefer(_suited_to(features.rows), f"the {features.rows:,} training rows")

    def _follow(self, setup: Setup, start: Weights) -> Features:
        """The ids mean nothing without the vocabulary that they were trained with."""
        keys = "model.vocab_size", "model.embedding", "model.tower", "data.numeric", "data.categorical"
        file = setup.follow_run(keys, Features.FILE)
        earlier, reason = start.options or {}, f"the run {start.name}"
        if not setup.config.value("data.label"):
            setup.prefer({"data.label": earlier["data.label"]}, reason)
        theirs = earlier.get("data.classes", ())
        if set(theirs) == set(setup.config.value("data.classes")):  # the rarer label may be the other one here
            setup.settle({"data.classes": tuple(theirs)}, reason)
        return Features.load(file.parent)

    def task(self, setup: Setup) -> DeepFmTask:
        model, data = setup.config.model, setup.config.data
        assert isinstance(model, DeepFm) and isinstance(data, Clicks)
        labels = Labels(data.classes or ("0", "1"))
        if (trained := Labels.find(setup.assets)) and trained.same_order(Labels(labels.values[::-1])):
            raise UserError(f"This model was trained with {trained.names[1]} as the click. Leave data.classes out.")
        return DeepFmTask(model, data, Features.load(setup.assets), TwoClasses(labels), self.allow_unknown)

    def phases(self, setup: Setup, task: DeepFmTask) -> Sequence[Phase]:
        return [Phase(PenalisedLoss(task.network, task.target.criterion(), self.l2, "clicks"))]


def _suited_to(rows: int) -> dict[str, Any]:
    """A fixed prior on the tables weighs less against each further row, and more rows can fill a larger model."""
    large = rows >= 500_000
    return {
        "recipe.l2": 30 / rows,
        "model.embedding": 16 if large else 4,
        "model.tower": (256, 128) if large else (32,),
        "train.batch_size": min(max(rows // 32, 16), 4096),
        "train.epochs": 2 if large else 3,
        "train.lr": 2e-3 if large else 5e-3,
    }
