"""Fine-tuning on labelled text: the part that `bert-clue`, `bert-glue` and the distillation recipes share."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from zoo_bert.base import BertRecipe
from zoo_bert.labelled_task import LabelledTask, data_of
from zoo_bert.losses import LabelLoss
from zoo_bert.pretrained import Head, Pretrained, load_encoder_and_heads
from zoo_bert.sentence_tasks import Classification, Regression
from zoo_bert.tagging_task import Tagging, tags_for
from zoo_core import Dataset, Labels, Phase, Setup, Splits, UserError, say
from zoo_datasets.text import LabelledText, tasks

TASK_OF_KIND: Mapping[str, type[LabelledTask]] = {
    tasks.CLASSIFICATION: Classification,
    tasks.REGRESSION: Regression,
    tasks.TAGGING: Tagging,
}


class FineTuning(BertRecipe):
    data_kind: ClassVar[type[Dataset]] = LabelledText
    loss: ClassVar[str] = "cross-entropy for classes and tags; squared error for numbers"

    labels: tuple[str, ...] = ()
    """Names for the outputs of a head that was trained elsewhere, in order, where its files give none or others."""

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        assert data is not None or setup.start is not None
        start = Pretrained(setup.start) if setup.start else None
        self.prepare_encoder(setup, start, data)
        if setup.importing:
            assert start is not None
            self.adopt_head(setup, start, data, role="model")
        elif data is not None and (labels := learn_labels(setup, data)):
            # A head that knows the same classes is kept, and with it their order.
            known = start.head.labels if start and start.head else None
            (known if known and known.same_classes(labels) else labels).save(setup.assets)

    def adopt_head(self, setup: Setup, weights: Pretrained, data: Splits | None, role: str) -> None:
        """Make the labels of a trained head those of this run, if the data agrees with them."""
        remedy = f"Fine-tune the {role} on this data first: zoo train bert-glue --data DATA --init-from {weights.name}"
        head = weights.head
        if head is None:
            raise UserError(f"The {role} {weights.name} has no trained head. {remedy}")
        if not data_of(setup).task:
            setup.prefer({"data.task": head.kind})
        kind = data_of(setup).known.kind
        if head.kind != kind:
            raise UserError(f"The {role} {weights.name} was trained for {head.kind}, but this is {kind}. {remedy}")
        if kind == tasks.REGRESSION:
            return
        found = learn_labels(setup, data) if data else None
        labels = self._names_of(head, found, weights.name)
        if found and not _agree(kind, labels, found, subset=setup.importing):
            raise UserError(
                f"The {role} {weights.name} has the labels {labels}, but the data has {found}. {remedy} "
                "(if they differ only in name, rename its outputs with --set recipe.labels=FIRST,SECOND,...)"
            )
        labels.save(setup.assets)

    def _names_of(self, head: Head, found: Labels | None, source: str) -> Labels:
        if self.labels:
            if not len(self.labels) == len(set(self.labels)) == head.outputs:
                raise UserError(
                    f"recipe.labels must give {head.outputs} different names, one for each output of {source}."
                )
            return Labels(self.labels)
        if head.labels:
            return head.labels
        if head.kind == tasks.TAGGING:
            raise UserError(
                f"{source} does not name its tags. List them in order: --set recipe.labels=O,B-PER,I-PER,..."
            )
        labels = found if found and len(found) == head.outputs else Labels(range(head.outputs))
        say(
            f"{source} does not name its outputs, so they are taken as {labels}. --set recipe.labels=... "
            "gives another order."
        )
        return labels

    def task(self, setup: Setup) -> LabelledTask:
        return TASK_OF_KIND[data_of(setup).known.kind](setup)

    def phases(self, setup: Setup, task: LabelledTask) -> Sequence[Phase]:
        return [Phase(LabelLoss(task.network, task.criterion()))]

    def start(self, setup: Setup, task: LabelledTask) -> None:
        if setup.start is not None:
            start = Pretrained(setup.start)
            keep_head = setup.importing or _head_fits(start.head, task)
            load_encoder_and_heads(task.network, start.tensors, start.name, new=None if keep_head else ["classifier."])


def _head_fits(head: Head | None, task: LabelledTask) -> bool:
    if head is None or head.kind != task.kind:
        return False
    return not task.labels or (head.labels or Labels(range(head.outputs))).same_order(task.labels)


def learn_labels(setup: Setup, data: Splits) -> Labels | None:
    kind, train = data_of(setup).known.kind, data.whole_train
    if kind == tasks.CLASSIFICATION:
        return Labels.learn((example.label for example in train), train.origin)
    if kind == tasks.TAGGING:
        types = {span.label for example in train for span in example.label}
        if not types:
            raise UserError(f"{train.origin} marks no entities, so there is nothing to learn. Check the file.")
        say(f"{len(types)} entity types: {', '.join(sorted(types))}.")
        return Labels(tags_for(types))
    return None


def _agree(kind: str, own: Labels, found: Labels, *, subset: bool) -> bool:
    if kind == tasks.TAGGING:
        own, found = (Labels(sorted({tag[2:] for tag in each.names})) for each in (own, found))
    return own.same_classes(found) or (subset and all(label in own for label in found.values))
