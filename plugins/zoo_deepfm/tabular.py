"""`tabular`: DeepFM for anyone's table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge

from zoo_core import Dataset, Labels, Model, Phase, Recipe, Setup, Splits, UserError, Weights, say
from zoo_datasets import Columns, Table, TableFields
from zoo_deepfm.samples import write_customers
from zoo_deepfm.targets import Amount, ManyClasses, Target, TwoClasses
from zoo_deepfm.task import DeepFmTask, PenalisedLoss
from zoo_models import DeepFm

_ROLES = ("data.numeric", "data.categorical", "data.multi_valued", "data.separator")
_FEWEST_UPDATES = 600


class Tabular(Recipe):
    """Predict a class or a number from the other columns of your own table, with DeepFM."""

    model_kind: ClassVar[type[Model]] = DeepFm
    data_kind: ClassVar[type[Dataset]] = Table
    loss: ClassVar[str] = "cross-entropy or the squared error, plus an L2 penalty on the two tables"
    real_data: ClassVar[str] = "YOUR_TABLE.csv"
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "deepfm",
        "model.embedding": 8,
        "model.tower": (64, 32),
        "model.half_tower": False,
        "data.name": "table",
        "optimizer.name": "adamw",
        "schedule.name": "polynomial",
        "train.batch_size": 64,
        "train.eval_batch_size": 1024,
        "train.eval_every": 0,
        "train.lr": 0.01,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": {"train.epochs": 6},
        "tiny": {"model.tower": (16,), "model.dropout": 0.1, "train.steps": 60},
        "cpu": {"train.budget": 40_000_000},
    }

    l2: Annotated[float, Ge(0)] = 0.01
    """Strength of the penalty on the two tables. Unset, it falls as the rows grow."""
    min_count: Annotated[int, Ge(0)] = 0
    """A category gets an id of its own if the training rows have it this often. 0 chooses by the number of rows."""
    buckets: Annotated[int, Ge(0)] = 0
    """Each number is also read as one of about so many ranges, by quantile. 0 chooses by the number of rows."""
    log_target: bool | None = None
    """Learn a number by its logarithm. Unset, it is if the labels are positive and have a long tail."""
    allow_unknown: tuple[str, ...] = ()
    """Columns, or `all`, in which `predict`, `eval` and `serve` accept many rows although none of them is known."""

    def write_sample(self, folder: Path) -> None:
        write_customers(folder)

    def settle_data(self, setup: Setup, files: Sequence[Path]) -> None:
        """The ids of an earlier run mean nothing without the columns that it was trained on."""
        if setup.start is None:
            super().settle_data(setup, files)
            return
        setup.follow_run(("model.vocab_size", "model.embedding", "model.tower", *_ROLES), TableFields.FILE)
        earlier, table = setup.start.options or {}, setup.config.data
        assert isinstance(table, Table)
        reason = f"the run {setup.start.name}"
        setup.prefer({key: earlier[key] for key in ("data.label", "data.task")}, reason)
        if files:
            columns = Columns(table.rows_of(files[:1]), files[0])
            used = (*table.input_columns, columns.named("label", setup.config.value("data.label")))
            others = (name for name in columns.names if name not in used)
            setup.refine({"data.ignore": (*table.ignore, *others)}, reason)
        super().settle_data(setup, files)
        setup.refine({key: earlier[key] for key in _ROLES}, reason)  # in that run's order

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        table = setup.config.data
        assert isinstance(table, Table)
        fields = self._fields(setup, table, data)
        fields.save(setup.assets)
        target = _learn_target(table, data, setup.start, self.log_target)
        target.save(setup.assets)
        if isinstance(target, Labels) and setup.start is not None:
            table.settle_positive(setup, target, setup.start)
        elif isinstance(target, Labels) and len(target) == 2:
            setup.refine({"data.classes": tuple(target.names)}, "the labels")
        setup.settle({"model.vocab_size": fields.vocab_size}, "this data")
        if data is not None and setup.config.preset not in ("demo", "tiny"):
            rows = fields.rows if setup.start is None else sum(map(len, data.train.chunks()))
            suited, options = _suited_to(rows), setup.config.flat()
            fixed = ("model.",) if setup.start is not None else ()
            suited = {key: value for key, value in suited.items() if key in options and not key.startswith(fixed)}
            setup.prefer(suited, f"the {rows:,} training rows")

    def _fields(self, setup: Setup, table: Table, data: Splits | None) -> TableFields:
        if setup.start is not None:
            if given := [
                key for key in ("recipe.min_count", "recipe.buckets", "recipe.log_target") if setup.given(key)
            ]:
                setup.follow_run(given)
            return TableFields.load(setup.follow_run((), TableFields.FILE).parent)
        assert data is not None

        def learn(folder: Path) -> None:
            blocks = data.train.chunks("Counting")
            fields = TableFields.learn(blocks, table, min_count=self.min_count, buckets=self.buckets, scratch=folder)
            fields.save(folder)

        return TableFields.load(setup.cached(data.train, learn, "fields"))

    def task(self, setup: Setup) -> DeepFmTask:
        model, table = setup.config.model, setup.config.data
        assert isinstance(model, DeepFm) and isinstance(table, Table)
        target: Target
        if labels := Labels.find(setup.assets):
            target = TwoClasses(labels, table.positive_in(labels)) if len(labels) == 2 else ManyClasses(labels)
        else:
            target = Amount.load(setup.assets)
        return DeepFmTask(model, table, TableFields.load(setup.assets), target, self.allow_unknown)

    def phases(self, setup: Setup, task: DeepFmTask) -> Sequence[Phase]:
        return [Phase(PenalisedLoss(task.network, task.target.criterion(), self.l2))]


def _learn_target(table: Table, data: Splits | None, start: Weights | None, log_target: bool | None) -> Labels | Amount:
    """A run that trains on from another keeps its classes, or its scale."""
    if start is None:
        assert data is not None
        if table.task == "regression":
            amount = Amount.learn(data.train.chunks(), data.train.origin, logarithmic=log_target)
            if amount.shift is not None and log_target is None:
                say("The labels have a long tail, so their logarithm is learned, unless recipe.log_target is false.")
            return amount
        return table.learn_labels(data.whole_train.chunks(), data.train.origin)
    kind: Any = Amount if table.task == "regression" else Labels
    if not (file := start.file(kind.FILE)):
        raise UserError(f"{start.name} was not trained for {table.task}. Leave --init-from out.")
    target = kind.load(file.parent)
    if isinstance(target, Amount) and data is not None:
        return target.widened_for(data.train.chunks(), data.train.origin)
    return target


def _suited_to(rows: int) -> dict[str, Any]:
    """A fixed prior on the tables weighs less against each further row, and more rows can fill a larger model."""
    large = rows >= 500_000
    batch = min(max(rows // 128, 16), 4096, rows)
    return {
        "recipe.l2": 30 / max(rows, 1000),
        "optimizer.weight_decay": min(900 / rows, 3),  # or on a few hundred rows, the tower undoes the penalty
        "model.embedding": 16 if large else 8,
        "model.tower": (256, 128) if large else (64, 32),
        "train.batch_size": batch,
        "train.epochs": max(round(_FEWEST_UPDATES * batch / rows), 3),
        "train.lr": 2e-3 if large else 0.01,
    }
