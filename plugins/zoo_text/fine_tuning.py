"""Fine-tuning on labelled text: any head on any encoder."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Le

from zoo_core import Dataset, Labels, Phase, Setup, Splits, UserError, say
from zoo_datasets import LabelledText
from zoo_text.heads.choices import Choices
from zoo_text.heads.classification import Classification
from zoo_text.heads.head import Head, data_of
from zoo_text.heads.losses import LabelLoss
from zoo_text.heads.multi_label import MultiLabel
from zoo_text.heads.questions import Questions
from zoo_text.heads.regression import Regression
from zoo_text.heads.tagging import Tagging
from zoo_text.outputs import THRESHOLDS
from zoo_text.pretrained import Pretrained, TrainedHead, load_encoder_and_heads
from zoo_text.recipe import TextRecipe

_FOR_HEADS = ("sigmoid", "windows", "overlap", "calibrate", "max_answer", "no_answer")
_FOLLOWED = ("windows", "overlap", "max_answer", "no_answer")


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

    labels: tuple[str, ...] = ()
    """Names for the outputs of a head that was trained elsewhere, in order, where its files give none or others."""
    sigmoid: bool = False
    """Put a predicted number through a sigmoid. Importing a reranker that has one sets it."""
    windows: Annotated[int, Ge(0)] = 1
    """The most windows of data.max_length tokens that slide over a text; 0 is no limit. Tags and questions take 0."""
    overlap: Annotated[float, Ge(0), Le(0.9)] = 0.33
    """The share of a window that the next one repeats."""
    calibrate: bool = False
    """Fit a temperature for the probabilities, on a tenth of the training rows that is held back."""
    max_answer: Annotated[int, Ge(1)] = 30
    """The most tokens in the answer to a question. Chinese data takes 64."""
    no_answer: bool = False
    """Let the answer to a question be empty. Data with unanswerable questions sets it."""

    def head_for(self, setup: Setup) -> type[Head]:
        """The head for the kind of the run's data."""
        kind = data_of(setup).known.kind
        if found := [head for head in self.heads if head.kind == kind]:
            return found[0]
        raise UserError(
            f"{setup.config.name} does {' and '.join(head.kind for head in self.heads)}, but this data is for {kind}. "
            "Use bert-glue, or say what the data is with --set data.task=NAME."
        )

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
        self.prefer_for(setup, head, start)
        self.prepare_encoder(setup, start, data)
        head.prepare(setup, data)
        if head.has_labels:
            labels = head.learn_labels(setup, data)
            # A head that knows the same classes is kept, and with it their order.
            known = start.head.labels if start and start.head else None
            (known if known and known.same_classes(labels) else labels).save(setup.assets)
        self.lengthen_for_few_rows(setup, data)

    def prefer_for(self, setup: Setup, head: type[Head], earlier: Pretrained | None) -> None:
        """The options that suit a head, or those of an earlier run of it."""
        preferred: dict[str, Any] = dict(head.defaults)
        if earlier and earlier.is_run and earlier.head and earlier.head.kind == head.kind:
            preferred.pop("data.max_length", None)
            preferred |= _followed(head, earlier)
        setup.prefer(preferred)

    def adopt_head(self, setup: Setup, weights: Pretrained, data: Splits | None, role: str) -> None:
        """Make the task and the labels of a trained head those of this run, if the data agrees with them."""
        remedy = f"Fine-tune the {role} on this data first: zoo train bert-glue --data DATA --init-from {weights.name}"
        trained = weights.head
        if trained is None:
            raise UserError(f"The {role} {weights.name} has no trained head. {remedy}")
        if not data_of(setup).task:
            setup.prefer({"data.task": trained.kind})
        head = self.head_for(setup)
        if trained.kind != head.kind:
            raise UserError(
                f"The {role} {weights.name} was trained for {trained.kind}, but this is {head.kind}. {remedy}"
            )
        if head.kind == "regression" and weights._has_sigmoid:
            setup.prefer({"recipe.sigmoid": True})
        setup.prefer({key: own for key, own in head.defaults.items() if key.startswith("recipe.")})
        setup.prefer(_followed(head, weights))
        if data and not (setup.importing and head.kind == "regression"):  # imported numbers keep their scale
            head.prepare(setup, data)
        if not head.has_labels:
            return
        found = head.learn_labels(setup, data) if data else None
        labels = self._names_of(trained, found, weights.name)
        if found and not _agree(head.kind, labels, found, subset=setup.importing):
            raise UserError(
                f"The {role} {weights.name} has the labels {labels}, but the data has {found}. {remedy} "
                "(if they differ only in name, rename its outputs with --set recipe.labels=FIRST,SECOND,...)"
            )
        labels.save(setup.assets)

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
        for name in _FOR_HEADS:
            if name not in head.takes_options and getattr(self, name) != getattr(usual, name):
                raise UserError(f"recipe.{name} means nothing for {head.kind}. Leave that option out.")
        return head(setup)

    def phases(self, setup: Setup, task: Head) -> Sequence[Phase]:
        return [Phase(LabelLoss(task.network, task.criterion()))]

    def start(self, setup: Setup, task: Head) -> None:
        if start := self.start_weights(setup):
            tensors = dict(task.own_weights(start.tensors))
            if not setup.importing:
                tensors.pop(THRESHOLDS, None)
            keep_head = setup.importing or _head_fits(start.head, task)
            load_encoder_and_heads(task.network, tensors, start.name, new=None if keep_head else ["classifier."])
            if setup.importing and isinstance(task, Questions):
                _settle_abstaining(setup, task, start)


def _settle_abstaining(setup: Setup, task: Questions, weights: Pretrained) -> None:
    """transformers does not record whether a model may leave a question unanswered."""
    if task.may_abstain or setup.given("recipe.no_answer") or weights._stated("no_answer") is not None:
        return
    if (abstains := weights._abstains()) is None and (abstains := task.learned_to_abstain()) is None:
        raise UserError(
            f"It is not known whether {weights.name} learned from questions that have no answer, as in SQuAD 2.0. "
            "Say so with --set recipe.no_answer=true, or with false if it should always give an answer."
        )
    if abstains:
        say(f"{weights.name} has learned to leave a question unanswered, so recipe.no_answer is set.")
        setup.prefer({"recipe.no_answer": True})
        task.may_abstain = True


def _followed(head: type[Head], earlier: Pretrained) -> Mapping[str, Any]:
    stated = {name: earlier._stated(name) for name in _FOLLOWED if name in head.takes_options}
    return {f"recipe.{name}": value for name, value in stated.items() if value is not None}


def _head_fits(head: TrainedHead | None, task: Head) -> bool:
    if head is None or head.kind != task.kind:
        return False
    return not task.labels or (head.labels or Labels(range(head.outputs))).same_order(task.labels)


def _agree(kind: str, own: Labels, found: Labels, *, subset: bool) -> bool:
    if kind == "tagging":
        own, found = (Labels(sorted({tag[2:] for tag in each.names})) for each in (own, found))
    return own.same_classes(found) or (subset and all(label in own for label in found.values))
