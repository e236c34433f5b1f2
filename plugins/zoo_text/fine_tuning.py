"""Fine-tuning on labelled text: any head on any encoder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from annotated_types import Ge, Le

from zoo_core import Dataset, Labels, Phase, Setup, Splits, UserError
from zoo_datasets import LabelledText
from zoo_models import in_head_order, keeps_head
from zoo_text.heads.choices import Choices
from zoo_text.heads.classification import Classification
from zoo_text.heads.head import Head, data_of
from zoo_text.heads.losses import LabelLoss
from zoo_text.heads.multi_label import MultiLabel
from zoo_text.heads.questions import Questions
from zoo_text.heads.regression import Regression
from zoo_text.heads.tagging import Tagging
from zoo_text.lengths import lengthen_for_long_texts
from zoo_text.pretrained import THRESHOLDS, Pretrained, TrainedHead, load_encoder_and_heads
from zoo_text.recipe import TextRecipe

HeadT = TypeVar("HeadT", bound=Head)


def head_among(heads: Sequence[type[HeadT]], setup: Setup) -> type[HeadT]:
    """The first of some heads that is for the kind of the run's data."""
    kind = data_of(setup).known.kind
    if found := [head for head in heads if head.kind == kind]:
        return found[0]
    raise UserError(
        f"{setup.config.name} does {' and '.join(head.kind for head in heads)}, but this data is for {kind}. "
        "Use a recipe for such data (`zoo list` shows them), or say what the data is with --set data.task=NAME."
    )


def prepare_head(head: type[Head], setup: Setup, data: Splits, known: Labels | None) -> None:
    """Learn what a new head needs from the data. `known` is the labels of the start weights' head."""
    head.prepare(setup, data)
    if head.has_labels:
        found = head.learn_labels(setup, data)
        in_head_order(found, known).save(setup.assets)
        if head.kind == Classification.kind:
            data_of(setup).settle_positive(setup, found, setup.start)


class FineTuning(TextRecipe):
    """The base of a recipe that trains a head on labelled text. The kind of the data picks one of its `heads`."""

    data_kind: ClassVar[type[Dataset]] = LabelledText
    loss: ClassVar[str] = "cross-entropy for classes, labels, tags, answers and choices; squared error for numbers"
    defaults: ClassVar[Mapping[str, Any]] = {
        **TextRecipe.defaults,
        "data.name": "labelled-text",
        "train.epochs": 3,
        "train.lr": 2e-5,
    }
    heads: ClassVar[Sequence[type[Head]]] = (Classification, Regression, MultiLabel, Tagging, Questions, Choices)
    """The first of a kind is used, so a subclass puts its own in front."""
    fine_tuning_recipe: ClassVar[str] = ""
    """The recipe that errors name for giving a model a trained head, if this one cannot."""

    labels: tuple[str, ...] = ()
    """Names for the outputs of a head that was trained elsewhere, in order, where its files give none or others."""
    windows: Annotated[int, Ge(0)] = 1
    """The most windows of data.max_length tokens that slide over a text; 0 is no limit. Tags and questions take 0."""
    overlap: Annotated[float, Ge(0), Le(0.9)] = 0.33
    """The share of a window that the next one repeats."""
    calibrate: bool = False
    """Fit a temperature for the probabilities, on a tenth of the training rows that is held back."""
    sigmoid: bool = False
    """Put a predicted number through a sigmoid. Importing a reranker that has one sets it."""
    max_answer: Annotated[int, Ge(1)] = 30
    """The most tokens in the answer to a question. Chinese data takes 64."""
    no_answer: bool = False
    """Let the answer to a question be empty. Data with unanswerable questions sets it."""

    @classmethod
    def migrate(cls, run_format: int, options: dict[str, Any], assets: Path) -> None:
        """Runs of format 1 read every annotation as it stands, and do not name their positive class."""
        super().migrate(run_format, options, assets)
        if "data.span_ends" in options:
            for name, value in {"span_units": "characters", "annotations": "all", "unannotated": "keep"}.items():
                options.setdefault(f"data.{name}", value)
        names = (Labels.find(assets) or Labels([])).names
        # It was the first of two if that had one of these names.
        if len(names) == 2 and names[0].lower() in ("1", "true", "yes", "pos", "positive"):
            options["data.classes"] = options.get("data.classes") or names[::-1]

    def head_for(self, setup: Setup) -> type[Head]:
        """The head for the kind of the run's data."""
        return head_among(self.heads, setup)

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        start = self.start_weights(setup)
        if setup.importing:
            assert start is not None
            start.check_head()
            self.prepare_encoder(setup, start, data)
            self.adopt_head(setup, start, data, role="model")
            return
        assert data is not None
        head = self.head_for(setup)
        head.propose(setup, start if start and start.is_run else None)  # other weights are not downloaded yet
        self.prepare_encoder(setup, start, data)
        prepare_head(head, setup, data, start.head.labels if head.has_labels and start and start.head else None)
        self.lengthen_for_few_rows(setup, data)
        self.lengthen_for_long_texts(setup, data)

    def lengthen_for_long_texts(self, setup: Setup, data: Splits, most: int | None = None) -> None:
        """Raise `data.max_length` to fit the training texts, up to the model's positions and `most`.

        A benchmark's task keeps its published length, and windows reach the end of a text at any length.
        """
        if not data_of(setup).known.texts and setup.config.value("recipe.windows") == 1:
            lengthen_for_long_texts(setup, data, most=most)

    def adopt_head(self, setup: Setup, weights: Pretrained, data: Splits | None, role: str) -> None:
        """Make the task and the labels of a trained head those of this run, if the data agrees with them."""
        trainer = self.fine_tuning_recipe or setup.config.name
        remedy = f"Fine-tune the {role} on this data first: zoo train {trainer} --data DATA --init-from {weights.name}"
        trained = weights.head
        if trained is None:
            raise UserError(f"The {role} {weights.name} has no trained head. {remedy}")
        if not data_of(setup).task:
            setup.prefer({"data.task": trained.kind}, weights.source)
        head = self.head_for(setup)
        if trained.kind != head.kind:
            raise UserError(
                f"The {role} {weights.name} was trained for {trained.kind}, but this is {head.kind}. {remedy}"
            )
        if setup.importing:
            head.propose(setup, weights)
        head.adopt(setup, weights, data)
        if not head.has_labels:
            return
        setup.prefer({"data.odd_labels": "keep"}, f"the labels of {weights.name}")  # the data must agree with those
        found = head.learn_labels(setup, data) if data else None
        labels = self._names_of(trained, found, weights.name)
        if found and not _agree(head.kind, labels, found, subset=setup.importing):
            raise UserError(
                f"The {role} {weights.name} has the labels {labels}, but the data has {found}. {remedy} "
                "(if they differ only in name, rename its outputs with --set recipe.labels=FIRST,SECOND,...)"
            )
        labels.save(setup.assets)
        if head.kind == Classification.kind:
            data_of(setup).settle_positive(setup, labels, weights.weights, learned=found)

    def _names_of(self, head: TrainedHead, found: Labels | None, source: str) -> Labels:
        if self.labels:
            if not len(self.labels) == len(set(self.labels)) == head.outputs:
                raise UserError(
                    f"recipe.labels must give {head.outputs} different names, one for each output of {source}."
                )
            return Labels(self.labels)
        if head.labels:
            return head.labels
        if head.kind == "tagging":
            raise UserError(
                f"{source} does not name its tags. List them in order: --set recipe.labels=O,B-PER,I-PER,..."
            )
        return Labels.of_unnamed_outputs(head.outputs, found, source)

    def task(self, setup: Setup) -> Head:
        head, usual = self.head_for(setup), type(self)()
        for name in (name for other in (*self.heads, *FineTuning.heads) for name in other.takes_options):
            if name not in head.takes_options and getattr(self, name) != getattr(usual, name):
                raise UserError(f"recipe.{name} means nothing for {head.kind}. Leave that option out.")
        return head(setup)

    def search_space(self, defaults: Mapping[str, Any]) -> dict[str, str | Sequence[Any]]:
        """A narrower encoder than BERT-base takes a higher rate. Weight decay hardly matters in so few steps."""
        space, rate = super().search_space(defaults), defaults["train.lr"]
        highest = max(4 * rate, 1e-4 * (768 / defaults["model.hidden"]) ** 1.3)
        space.pop("optimizer.weight_decay", None)
        return space | {"train.lr": f"{rate / 2:.2g}:{highest:.2g}"}

    def phases(self, setup: Setup, task: Head) -> Sequence[Phase]:
        return [Phase(LabelLoss(task.network, task.criterion()))]

    def start(self, setup: Setup, task: Head) -> None:
        if start := self.start_weights(setup):
            tensors = dict(task.imported_weights(start.tensors))
            if not setup.importing:
                tensors.pop(THRESHOLDS, None)
            kept = setup.importing
            if not kept and start.head and start.head.kind == task.kind:
                known = start.head.labels if task.labels else None
                kept = keeps_head(task.network, ["classifier.weight"], task.labels, tensors, known)
            load_encoder_and_heads(task.network, tensors, start.name, new=None if kept else ["classifier."])


def _agree(kind: str, known: Labels, found: Labels, *, subset: bool) -> bool:
    if kind == "tagging":
        known, found = (Labels(sorted({tag[2:] for tag in each.names})) for each in (known, found))
    return known.same_classes(found) or (subset and all(label in known for label in found.values))
