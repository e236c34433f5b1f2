"""What the runner needs from a model family: encode, batch, infer, score."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from zoo_core.api.generation import TextGenerator
from zoo_core.api.lora import LoraWeights
from zoo_core.api.outcomes import Outcomes
from zoo_core.api.parts import Metric, Optimizer
from zoo_core.base.errors import Unsuited, UserError
from zoo_core.config import registry

if TYPE_CHECKING:
    from mindspore import nn

    from zoo_core.data.rows import Columns, Rows


@dataclass(frozen=True)
class Batch:
    """One micro-batch."""

    arrays: Mapping[str, np.ndarray]
    """What the cells receive. Every batch of a batcher should have the same shapes: a new shape compiles again."""
    rows: np.ndarray
    """The numbers of the rows that it holds."""
    places: Any = None
    """Whatever `infer` needs to find each row in the network's output. It stays on the host."""


class Batcher(Protocol):
    """A function that makes micro-batches, which `Task.batcher` returns."""

    def __call__(self, chosen: np.ndarray, key: int, /) -> Sequence[Batch]:
        """Makes the batch of the rows `chosen`, or more if they do not fit in one. Draw anything random from `key`."""


class Sampler(Protocol):
    """Chooses the training examples of each update, in place of zoo's order of the rows."""

    size: int
    """Examples in an epoch."""

    def rows(self, update: int) -> np.ndarray:
        """An entry for each example, which must depend on `update` alone. The task's batcher gets them in order.

        The loss cell may carry state to the next update in untrained Parameters with a row for each entry.
        """


@dataclass(frozen=True, kw_only=True)
class Objective:
    """One of the losses of a phase that has several, such as a GAN's. Each has its own weights and optimizer."""

    name: str
    """It prefixes the objective's terms in the log, and its optimizer's state in a checkpoint."""
    loss: nn.Cell
    """A cell with `construct` and `term_weights`, like the loss of a `Phase`."""
    trains: Sequence[str]
    """Patterns for the paths in the task's network of the weights that this loss updates, as in `train.freeze`."""
    optimizer: Optimizer | None = None
    """By default, one with the run's `optimizer` options."""
    lr_scale: float = 1.0
    """Its rate, as a multiple of the phase's."""


@dataclass(frozen=True, kw_only=True)
class EarlyStopping:
    """Scores parts of the network during a phase, on training rows that the task keeps out of their losses.

    Training ends early once no part improves any more. Either way, each part then gets back its best weights.
    """

    parts: Sequence[str]
    """For each, a pattern for the paths of its weights, as in `train.freeze`."""
    losses: Callable[[Rows], Sequence[float]]
    """The training rows -> each part's loss on those that it is not trained on. Only one worker calls it."""
    tolerance: float = 0.0
    """Later weights are preferred as long as their loss is within this share of the lowest."""


@dataclass(frozen=True)
class Phase:
    """A part of training with a loss, a schedule of its own and a fresh optimizer."""

    loss: nn.Cell | Sequence[Objective]
    """Its `construct` maps a batch's arrays to a dict of named sums. Its `term_weights` maps the same arrays, in numpy,
    to how many things each sum covers: rows, tokens, or 1 for a regulariser. Each term of an update is the total of its
    sums over the total of its weights, however the update is split into micro-batches.

    Its `complete`, if it has one, maps a Batch to further arrays for it, such as what a teacher makes of it.

    Given several objectives, each update takes them in turn on the same batches.
    """
    name: str = ""
    epochs: int = 1
    """Used unless the options give epochs or steps."""
    lr: float = 1e-3
    """Used unless the options give a rate."""
    begin: Callable[[Rows, float, Path], None] | None = None
    """Told, before the phase, the training rows, how many epochs it has, and a folder for temporary files."""
    running: Callable[[Mapping[str, np.ndarray]], Mapping[str, float]] | None = None
    """Scores the epoch so far, from the further outputs that `loss` names in its `observed`, joined along their first
    axis. One called `counted` says which entries are real. Scores are logged at each evaluation and each epoch's end.
    """
    initialize: Callable[[Rows], None] | None = None
    """Sets weights from the training rows before the phase's first update, as by fitting a head. Only one worker calls
    it, and a run that resumes within the phase does not.
    """
    early_stopping: EarlyStopping | None = None
    """Only the last phase may have it."""

    @property
    def losses(self) -> list[nn.Cell]:
        """The loss, or that of each objective."""
        return [objective.loss for objective in self.loss] if isinstance(self.loss, list | tuple) else [self.loss]


@dataclass(frozen=True, kw_only=True)
class Graph:
    """A cell to export. It maps tensors to a tensor or a tuple of them, and the first axis of each is the batch."""

    cell: nn.Cell
    example: Callable[[int, np.random.Generator], Mapping[str, np.ndarray]]
    """A batch size and a generator -> valid inputs by name, in the order in which the cell takes them."""
    outputs: Sequence[str]
    """The names of the outputs."""
    about: str = ""
    """What the inputs and outputs mean, in words, for the export's description."""
    free_axes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By input, the axes besides the batch that may have any size, where the format allows that."""
    preprocessing: Sequence[Mapping[str, Any]] = ()
    """For the export's description, the `export_steps` that turn a raw input into the graph's inputs."""
    postprocessing: Sequence[Mapping[str, Any]] = ()
    """For the export's description, the `export_steps` that turn the first output into the answer of `predict`."""
    most_rounding_error: float | None = None
    """The largest `relative_error` of an export in int8 or bfloat16, if the usual limit is too lax for its outputs."""
    inputs_of: Callable[[Rows, int], Mapping[str, np.ndarray] | None] | None = None
    """Encoded rows and the number of one -> its inputs as a batch of one, or None if it does not fit in one. The export
    is checked on such rows. It is not needed if `infer` runs this very cell through `Compiled`.
    """


@dataclass(frozen=True)
class InputField:
    """What a model has learned of one column of its rows."""

    name: str
    """As in the data set's `input_columns`."""
    kind: Literal["number", "category", "date", "text"]
    categories: Sequence[str] = ()
    """Those that the model tells apart."""
    separator: str | None = None
    """What joins the categories of a cell that may hold several."""


class Task:
    """A network with its data. It is built from a run's options and assets."""

    network: nn.Cell
    """The cell whose weights are the trained model."""
    metric_names: Sequence[str] = ("loss",)
    """Registered metrics to compute from `outcomes`, or what `score` reports. The first picks the best checkpoint."""
    greater_is_better: Mapping[str, bool] = {}
    """The direction of each metric. One that is not listed goes by its name, so that `mae` is minimised."""
    signatures: Mapping[str, str] = {}
    """For a metric that has settings, those that `score` uses. They are reported beside it."""
    teacher: Task | None = None
    """The same task with a teacher's network. If the recipe's `phases` sets it, training ends by comparing the two."""
    class_weights: np.ndarray | None = None
    """From `train.class_weights`, a float32 for each class of `class_counts`. It is set before any training batch."""
    may_open_inputs = True
    """Whether it might take a text for a path or a URL, so that `zoo serve` must guard it. False is not inherited."""
    text_generator: TextGenerator | None = None
    """What writes the task's answers token by token, if they are texts that can be streamed."""
    lora: LoraWeights | None = None
    """In a model that was loaded from a run with LoRA, the adapter that zoo has merged into `network`."""
    package: str = ""
    """The package that registers the recipe, which zoo sets. Its metrics win if several have a name."""

    def encode(self, examples: Any, *, labels: bool) -> Columns:
        """Turn a chunk of examples into columns: an array with a row each, or a list of 1-D arrays of any lengths.

        Batches are balanced by the column `length`, if there is one.
        """
        raise NotImplementedError

    def describe(self, rows: Rows) -> Sequence[str]:
        """What the user should know about encoded rows, such as how many were cut.

        A note that begins with `Warning: ` is given as by `warn`.
        """
        return ()

    def remarks(self, rows: Rows, chosen: np.ndarray) -> Mapping[int, Mapping[str, Any]]:
        """Further keys for the answers to those of the rows `chosen` that have any, by the row's number.

        `unknown` lists the columns whose value the run has never seen. `zoo predict` and `zoo eval` count those.
        """
        return {}

    def check_inputs(self, rows: Rows, origin: str) -> None:
        """Raise a UserError if the rows of a file or a request, taken together, are not what the model was trained on.

        It is not called for the run's own data.
        """

    def class_counts(self, rows: Rows) -> Mapping[str, float] | None:
        """How many targets each class has in these rows, by its name and in the order of the outputs.

        A task that answers promises that its training loss heeds `class_weights`. Otherwise that option is refused.
        """
        return None

    def held_back(self, rows: Rows) -> np.ndarray:
        """The numbers of the training rows that are never trained on, so that `calibrate` can use them."""
        return np.empty(0, np.int64)

    def calibrate(self, rows: Rows, held_back: np.ndarray) -> None:
        """Fit what gradients do not, such as thresholds, into Parameters of the network that need no gradient.

        If rows are held back or the phase stops early, it is called before each evaluation and after the last update,
        on every worker.
        """

    def sampler(self, rows: Rows, batch_size: int) -> Sampler | None:
        """Returns a sampler of `batch_size` examples an update, if the task's training examples are not its rows."""
        return None

    def batcher(self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool) -> Batcher:
        """Choose the shape of the batches. `sample` holds typical groups of row numbers that will be asked for.

        Rows that all have one shape need only `collate`: a group that is short is filled by repeating its rows.
        """
        size = max(map(len, sample))

        def batch(chosen: np.ndarray, key: int) -> Sequence[Batch]:
            return [Batch(self.collate(rows, np.resize(chosen, size), key if training else None), chosen)]

        return batch

    def collate(self, rows: Rows, chosen: np.ndarray, key: int | None) -> Mapping[str, np.ndarray]:
        """The arrays of some rows. In training, `key` is what any augmentation must be drawn from; else it is None."""
        return {name: rows[name][chosen] for name in rows}

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Any]:
        """Returns one output for each of `batch.rows`, which must not depend on the other rows."""
        raise NotImplementedError

    def embed(self, rows: Rows, batch: Batch) -> tuple[Sequence[Any], Sequence[np.ndarray]]:
        """Returns what `infer` does, and for each of `batch.rows` the vector that the head reads.

        By default, `infer` must run one `Compiled` cell whose last dense layer reads one vector for each row, in order.
        """
        if self.text_generator is None and batch.places is None:
            outputs, read = self.infer_with_head_inputs(rows, batch)
            size = len(next(iter(batch.arrays.values()), ()))
            if len(read) == 1 and read[0] is not None and read[0].shape == (size, read[0].shape[-1]):
                return outputs, list(read[0][: len(batch.rows)])
        raise UserError(
            "This model has no head that reads one vector for each input. Leave --embed out, or for vectors of texts, "
            "use a run of sentence-embedding. A plugin can give its task an `embed`."
        )

    def use_untrained_features(self) -> None:
        """Make `embed` give the vectors that say most before any training, if the head reads other ones.

        `zoo audit` calls it on a task that has the start weights, and is used for nothing else.
        """

    def infer_with_head_inputs(self, rows: Rows, batch: Batch) -> tuple[Sequence[Any], list[np.ndarray | None]]:
        """Returns what `infer` does, and the input of the last dense layer of each `Compiled` that it calls."""
        from zoo_core.ops.head_inputs import HeadInputs

        with vars(self).setdefault("_head_inputs", HeadInputs()).noted() as read:
            return self.infer(rows, batch), read

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[Any]) -> Outcomes | None:
        """The outputs of the rows `chosen`, beside their truth. A task that gives these needs no `score`, and its
        outputs are not kept, so it can be scored on any number of rows and classes.
        """
        return None

    def score(self, rows: Rows, outputs: Sequence[Any]) -> Mapping[str, float]:
        """The metrics over all rows, from their outputs in order.

        For the intervals of final scores, it is also given some hundreds of resamples of the rows, with their outputs.
        """
        if score_any := self.score_any(rows, outputs):
            return score_any(np.arange(len(rows)))
        outcomes = self.outcomes(rows, np.arange(len(rows)), outputs)
        if outcomes is None:
            raise NotImplementedError("a task needs `outcomes` or `score`")
        return {name: task_metric(self, name).compute(outcomes) for name in self.metric_names}

    def score_any(self, rows: Rows, outputs: Sequence[Any]) -> Callable[[np.ndarray], Mapping[str, float]] | None:
        """In place of a `score` that is slow, or in which a row's part depends on the other rows: work out each row's
        part once, and return a function from row numbers, which may repeat, to the metrics over those rows.
        """
        return None

    def predict(self, example: Any, output: Any) -> dict[str, Any]:
        """The JSON object that answers one example. It has the key `prediction`."""
        raise NotImplementedError

    def probe(self, rows: Rows) -> Sequence[Sequence[float]] | None:
        """Some numbers that the network computes for each of the first rows, if its answers are slow or hang on ties.

        A checkpoint keeps these in place of answers, to tell later whether the code has changed.
        """
        return None

    def input_fields(self) -> Sequence[InputField]:
        """Says what each column holds, for a task on the rows of a table. `zoo serve` shows it on its page."""
        return ()

    def column_parts(self) -> Mapping[str, Mapping[str, Sequence[int]]]:
        """For each input column of a table, what `encode` makes of it: places along the second axis of its arrays.

        Final scores then come with the permutation importance of each column.
        """
        return {}

    def without_parts(self, example: Any) -> tuple[Sequence[Mapping[str, Any]], np.ndarray, Columns]:
        """For `--explain`: an example's parts, a mask (rows, parts) of those that each row lacks, and the encoded rows.

        A part is `{"part": NAME}`, and a region of a picture also has a `box`. One row without each part is enough.
        Rows that lack the same parts are averaged, so a column may be replaced by several values.
        """
        raise Unsuited(
            "This model cannot take these inputs apart. Leave --explain out. "
            "A plugin can give its task a `without_parts`."
        )

    def review(self, rows: Rows, row: int, example: Any, output: Any) -> dict[str, Any] | None:
        """A scored row for `zoo report`, `zoo audit` and `train.target_accuracy`.

        It is what `predict` gives, with `input` as a text, the `truth`, and perhaps a `picture`, (height, width, 3).
        With probabilities, the truth is one of their keys, or a list of them. For entities it is a list like the
        prediction, and for a generated text its reference or a list of them. Any other answer with a `score` may say
        whether it is `right`.
        """
        return None

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        """What `zoo export` writes, by name: the first goes into the file itself, and the others beside it.

        `length` is the number of tokens or steps that the user asked for. By default, the cell that `infer` runs
        through `Compiled` is exported, with the inputs that it gets there.
        """
        return {}


def task_metric(task: Task, name: str) -> Metric:
    """Returns a metric that a task names. Among several of that name, the recipe's package wins, and then zoo."""
    return registry.find("metric", name, [task.package, registry.OUR_PACKAGE]).load()()
