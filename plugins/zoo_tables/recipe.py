"""`tabular`: an ensemble of perceptrons, or DeepFM, for anyone's table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge

from zoo_core import Dataset, Labels, Phase, Recipe, Setup, Splits, UserError, Weights, say
from zoo_datasets import Columns, Table, TableFields
from zoo_models import DeepFm, MlpEnsemble
from zoo_tables import sizes
from zoo_tables.deepfm import DeepFmTask, PenalisedLoss
from zoo_tables.ensemble import EnsembleTask
from zoo_tables.features import TableFeatures
from zoo_tables.folds import Folds
from zoo_tables.samples import write_customers
from zoo_tables.targets import Amount, BoundedAmount, ManyClasses, Target, TwoClasses

_ROLES = ("numeric", "categorical", "multi_valued", "separator", "dates", "date_orders", "text")
_ROLE_KEYS = tuple(f"data.{role}" for role in _ROLES)
_SIZES = ("vocab_size", "embedding", "tower", "designs", "members", "width")
_SAMPLE_PRESETS = ("demo", "tiny")
_DEEPFM = {
    "model.embedding": 8,
    "model.tower": (64, 32),
    "model.half_tower": False,
    "optimizer.beta2": 0.999,
    "optimizer.weight_decay": 0.01,
    "schedule.warmup": 0.0,
}
_TINY_DEEPFM = {"model.tower": (16,), "model.dropout": 0.1}


class Tabular(Recipe):
    """Predict a class or a number from the other columns of your own table."""

    data_kind: ClassVar[type[Dataset]] = Table
    loss: ClassVar[str] = "each member's cross-entropy, squared error or Tweedie deviance"
    real_data: ClassVar[str] = "YOUR_TABLE.csv"
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "mlp-ensemble",
        "data.name": "table",
        "optimizer.name": "adamw",
        "optimizer.beta2": 0.95,
        "optimizer.weight_decay": 0.16,
        "schedule.name": "polynomial",
        "schedule.warmup": 0.02,
        "train.batch_size": 64,
        "train.eval_batch_size": 1024,
        "train.eval_every": 0,
        "train.save_every": 2000,
        "train.lr": 0.01,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": {"train.epochs": 6},
        "tiny": {"model.designs": ("wide", "noisy"), "model.members": 2, "model.width": 16, "train.steps": 60},
        "cpu": {"train.budget": 40_000_000},
    }

    l2: Annotated[float, Ge(0)] = 0.01
    """For DeepFM, the strength of the penalty on the two tables. Unset, it falls as the rows grow."""
    min_count: Annotated[int, Ge(0)] = 0
    """A category gets an id of its own if the training rows have it this often. 0 chooses by the number of rows."""
    buckets: Annotated[int, Ge(0)] = 0
    """DeepFM also reads a number as one of about so many ranges, by quantile. 0 chooses by the number of rows."""
    log_target: bool | None = None
    """Whether a number is learned by its logarithm. Unset, the labels decide."""
    allow_unknown: tuple[str, ...] = ()
    """Columns, or `all`, in which `predict`, `eval` and `serve` accept many rows although none of them is known."""

    def write_sample(self, folder: Path) -> None:
        write_customers(folder)

    def settle_data(self, setup: Setup, files: Sequence[Path]) -> None:
        """The weights of an earlier run mean nothing without the columns that it was trained on."""
        self._settle_model(setup)
        if setup.start is None:
            super().settle_data(setup, files)
            return
        setup.follow_run((*(f"model.{size}" for size in _SIZES), *_ROLE_KEYS), TableFields.FILE)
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
        setup.refine({key: earlier[key] for key in _ROLE_KEYS if key in earlier}, reason)  # in that run's order

    def _settle_model(self, setup: Setup) -> None:
        if (earlier := setup.start and setup.start.options) and earlier["recipe.name"].endswith("tabular"):
            setup.prefer({"model.name": earlier["model.name"]}, "the earlier run")
        model = setup.config.model
        if isinstance(model, DeepFm):
            _prefer_any(setup, _DEEPFM | (_TINY_DEEPFM if setup.config.preset == "tiny" else {}), "the model deepfm")
        elif not isinstance(model, MlpEnsemble):
            raise UserError(f"tabular takes the models mlp-ensemble and deepfm, not {setup.config.names['model']}.")
        elif given := [key for key in ("recipe.l2", "recipe.buckets") if _is_changed(setup, key)]:
            raise UserError(f"{given[0]} is an option of DeepFM. Leave it out, or add --set model.name=deepfm.")
        reads_all = isinstance(model, MlpEnsemble)
        (setup.prefer if reads_all else setup.settle)({"data.dates_and_text": reads_all}, "the model")

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        table, model = setup.config.data, setup.config.model
        assert isinstance(table, Table)
        if setup.start is not None:
            keys = "recipe.min_count", "recipe.buckets", "recipe.log_target"
            setup.follow_run(key for key in keys if setup.given(key))
        target = _learn_target(table, data, setup.start, _kind_of_amount(setup), self.log_target)
        target.save(setup.assets)
        if isinstance(target, Labels) and setup.start is not None:
            table.settle_positive(setup, target, setup.start)
        elif isinstance(target, Labels) and len(target) == 2:
            setup.refine({"data.classes": tuple(target.names)}, "the labels")
        if isinstance(model, MlpEnsemble):
            features = self._features(setup, table, data)
            fields, shapes = features.fields, features.shape | {"outputs": _target(setup).outputs}
        else:
            fields = self._fields(setup, table, data)
            setup.settle({"model.vocab_size": fields.vocab_size}, "this data")
        if data is None or setup.config.preset in _SAMPLE_PRESETS:
            return
        rows = fields.rows if setup.start is None else sum(map(len, data.train.chunks()))
        if isinstance(model, MlpEnsemble):
            is_fixed = setup.start is not None or setup.given("model.members")
            suited = sizes.for_ensemble(rows, model, shapes, is_fixed=is_fixed, has_classes=table.has_classes)
        else:
            suited = {k: v for k, v in sizes.for_deepfm(rows).items() if not (setup.start and k.startswith("model."))}
        _prefer_any(setup, suited, f"the {rows:,} training rows")

    def _fields(self, setup: Setup, table: Table, data: Splits | None) -> TableFields:
        def learn(folder: Path) -> None:
            assert data is not None
            blocks = data.train.chunks("Counting")
            fields = TableFields.learn(blocks, table, min_count=self.min_count, buckets=self.buckets, scratch=folder)
            fields.save(folder)

        if setup.start is not None:
            fields = TableFields.load(setup.follow_run((), TableFields.FILE).parent)
        else:
            assert data is not None
            fields = TableFields.load(setup.cached(data.train, learn, "fields"))
        fields.save(setup.assets)
        return fields

    def _features(self, setup: Setup, table: Table, data: Splits | None) -> TableFeatures:
        def learn(folder: Path) -> None:
            assert data is not None
            features, folds = TableFeatures.learn(
                table, data.train.chunks, _target(setup), min_count=self.min_count, scratch=folder
            )
            features.save(folder)
            folds.save(folder)

        if setup.start is not None:
            folder = setup.follow_run((), TableFeatures.FILE).parent
        else:
            assert data is not None
            folder = setup.cached(data.train, learn, "features", setup.config.value("data.classes"))
        features = TableFeatures.load(folder, table)
        features.save(setup.assets)
        folds = features.learn_folds(data.train.chunks) if setup.start and data else Folds.load(folder)
        folds.save(setup.assets)
        for line in features.describe():
            say(line)
        return features

    def task(self, setup: Setup) -> DeepFmTask | EnsembleTask:
        model, table, assets = setup.config.model, setup.config.data, setup.assets
        assert isinstance(model, DeepFm | MlpEnsemble) and isinstance(table, Table)
        if isinstance(model, DeepFm):
            return DeepFmTask(model, table, TableFields.load(assets), _target(setup), self.allow_unknown)
        features = TableFeatures.load(assets, table)
        return EnsembleTask(model, features, Folds.load(assets), _target(setup), self.allow_unknown)

    def search_space(self, defaults: Mapping[str, Any]) -> dict[str, str | Sequence[Any]]:
        """The ensemble stops by itself, so its length is not searched."""
        space = super().search_space(defaults)
        if "model.tower" in defaults:
            return space | {"recipe.l2": f"{defaults['recipe.l2'] / 10:.2g}:{defaults['recipe.l2'] * 10:.2g}"}
        space = {key: values for key, values in space.items() if key not in ("train.epochs", "train.batch_size")}
        rates = f"{defaults['train.lr'] / 4:.2g}:{defaults['train.lr'] * 4:.2g}"
        return space | {"train.lr": rates, "model.dropout": "0:0.3", "model.input_dropout": "0:0.3"}

    def phases(self, setup: Setup, task: DeepFmTask | EnsembleTask) -> Sequence[Phase]:
        if isinstance(task, EnsembleTask):
            return [task.phase(from_scratch=setup.config.train.init_from == "scratch")]
        return [Phase(PenalisedLoss(task.network, task.target.criterion(), self.l2))]


def _is_changed(setup: Setup, key: str) -> bool:
    """A run's config.toml gives every option, and may be passed as --config."""
    return setup.config.value(key) != getattr(Tabular(), key.removeprefix("recipe."))


def _prefer_any(setup: Setup, values: Mapping[str, Any], reason: str) -> None:
    """Another optimizer or schedule may lack some of the options."""
    options = setup.config.flat()
    setup.prefer({key: value for key, value in values.items() if key in options}, reason)


def _kind_of_amount(setup: Setup) -> type[Amount]:
    return BoundedAmount if isinstance(setup.config.model, MlpEnsemble) else Amount


def _target(setup: Setup) -> Target:
    table = setup.config.data
    assert isinstance(table, Table)
    if labels := Labels.find(setup.assets):
        return TwoClasses(labels, table.positive_in(labels)) if len(labels) == 2 else ManyClasses(labels)
    return _kind_of_amount(setup).load(setup.assets)


def _learn_target(
    table: Table, data: Splits | None, start: Weights | None, amounts: type[Amount], log_target: bool | None
) -> Labels | Amount:
    """A run that trains on from another keeps its classes, or its scale."""
    if start is None:
        assert data is not None
        if table.task == "regression":
            amount = amounts.learn(data.train.chunks(), data.train.origin, logarithmic=log_target)
            if amount.is_logarithmic and log_target is None:
                say("The labels have a long tail, so their logarithm is learned, unless recipe.log_target is false.")
            return amount
        return table.learn_labels(data.whole_train.chunks(), data.train.origin)
    kind: Any = amounts if table.task == "regression" else Labels
    if not (file := start.file(kind.FILE)):
        raise UserError(f"{start.name} was not trained for {table.task}. Leave --init-from out.")
    target = kind.load(file.parent)
    if isinstance(target, Amount) and data is not None:
        return target.widened_for(data.train.chunks(), data.train.origin)
    return target
