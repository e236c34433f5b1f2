"""The options of the runner itself: the `train` section."""

from typing import Annotated, Literal

from annotated_types import Ge, Lt

from zoo_core.options import Count, CountOrZero, Options, Positive

SCRATCH = "scratch"


class TrainOptions(Options):
    """How long to train, on what, and what to keep."""

    init_from: str = SCRATCH
    """Start weights: a run, a Hugging Face name or folder, a weights file, or `scratch`."""
    teacher: str = ""
    """The model that a distillation recipe learns from."""
    epochs: Count | None = None
    """Passes over the training data, in each phase."""
    steps: Count | None = None
    """Optimizer updates in all, in place of `epochs`."""
    budget: CountOrZero = 0
    """Above 0, a phase is cut to this many examples, or tokens of text. Giving epochs or steps lifts a preset's."""
    batch_size: Count = 32
    """Examples in one micro-batch."""
    batch_tokens: CountOrZero = 0
    """Above 0, a micro-batch gets as many examples as hold about this many tokens, in place of `batch_size`."""
    accumulate: Count = 1
    """Micro-batches in one update."""
    lr: Positive | None = None
    """Peak learning rate, in each phase."""
    seed: Annotated[int, Ge(0), Lt(2**31)] = 0
    """Fixes the start weights, the order of examples, augmentation and dropout."""
    shuffle: bool = True
    """Take the examples in a new order each epoch, rather than in the order of the file."""
    evaluate: bool = True
    """Score the model while training and at the end."""
    eval_every: CountOrZero | None = None
    """Updates between evaluations. 0 evaluates at the end only; unset, after each epoch."""
    eval_batch_size: Count = 32
    """Examples in one batch of evaluation or prediction."""
    best_by: str = ""
    """The metric that picks the best checkpoint. Unset, the task's own."""
    patience: CountOrZero = 0
    """Stop after this many evaluations in a row without a better score. 0 never stops early."""
    save_every: CountOrZero = 500
    """Updates between checkpoints. The last update and each best score are always saved."""
    keep: Annotated[int, Ge(2)] = 2
    """How many of the latest checkpoints to keep, besides the best."""
    log_every: CountOrZero = 0
    """Updates between lines of progress in a log file. 0 writes about twenty, and at least one a minute."""
    device: Literal["cpu", "gpu", "ascend"] = "cpu"
    """Where to compute."""

    def __post_init__(self) -> None:
        if self.epochs and self.steps:
            raise ValueError("give epochs or steps, not both.")

    @property
    def global_batch(self) -> int:
        """Examples in one update."""
        return self.batch_size * self.accumulate
