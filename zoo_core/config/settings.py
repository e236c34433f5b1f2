"""The options of the runner itself: the `train` section."""

import re
from typing import Annotated, Literal, NotRequired

from annotated_types import Ge, Gt, Le, Lt
from typing_extensions import TypedDict

from zoo_core.config.fields import Count, CountOrZero, NotNegative, Options, Positive

SCRATCH = "scratch"


class ParameterGroup(TypedDict):
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # type: ignore[misc]  # noqa: RUF012

    match: str
    lr: NotRequired[Positive]
    lr_scale: NotRequired[Positive]
    weight_decay: NotRequired[NotNegative]


class TrainOptions(Options):
    """How long to train, on what, and what to keep."""

    init_from: str = SCRATCH
    """Start weights: a run, a Hugging Face name, `modelscope:NAME`, a folder, a weights file, or `scratch`."""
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
    freeze: tuple[str, ...] = ()
    """Patterns for the paths of weights that do not train, such as `features` or `*,!classifier`."""
    groups: tuple[ParameterGroup, ...] = ()
    """Weights with their own lr, lr_scale or weight_decay, as in [{match="classifier", lr=0.01}]."""
    layer_decay: Annotated[float, Gt(0), Le(1)] = 1.0
    """Each layer's rate is this times that of the layer after it."""
    lora: CountOrZero = 0
    """The rank of LoRA's updates to the dense layers, whose own weights are frozen. 0 trains the weights themselves."""
    lora_alpha: Positive | None = None
    """LoRA's updates are scaled by this over the rank. Unset, it is twice the rank."""
    lora_layers: tuple[str, ...] = ("*",)
    """Patterns for the dense layers that LoRA adapts, such as `*.query,*.value` or `*,!pooler`."""
    lora_tables: tuple[str, ...] | None = None
    """Patterns for embedding tables that LoRA adapts too. Unset, only one that holds most of the model's weights."""
    lora_full: tuple[str, ...] = ()
    """Patterns for weights that train in full beside LoRA, such as `*.bias`. New weights always do."""
    class_weights: tuple[str, ...] = ()
    """How much each class counts in the training loss: `balanced`, or pairs such as spam=5. Other classes count 1."""
    seed: Annotated[int, Ge(0), Lt(2**31)] = 0
    """Fixes the start weights, the order of examples, augmentation and dropout."""
    shuffle: bool = True
    """Take the examples in a new order each epoch, rather than in the order of the file."""
    evaluate: bool = True
    """Score the model while training and at the end."""
    folds: CountOrZero = 0
    """From 2 up, score by cross-validation on so many folds of the training rows, and then train on all of them."""
    fold: CountOrZero = 0
    """With `folds`, train only this one, counted from 1: an ordinary run that holds those rows out."""
    target_accuracy: Annotated[float, Gt(0), Lt(1)] | None = None
    """Mark each answer as `sure` or not, by a threshold above which held-out answers reach this accuracy."""
    eval_every: CountOrZero | None = None
    """Updates between evaluations. 0 evaluates at the end only; unset, after each epoch."""
    eval_rows: CountOrZero = 0
    """Above 0, at most this many rows of each scored split are used, evenly spaced."""
    eval_batch_size: Count = 32
    """Examples in one batch of evaluation or prediction."""
    metrics: tuple[str, ...] = ()
    """Further metrics to report, from `zoo list metrics`. Each is tuned as metrics.NAME.OPTION."""
    best_by: str = ""
    """The metric that picks the best checkpoint. Unset, the task's own."""
    best_is: Literal["", "highest", "lowest"] = ""
    """Which value of that metric is best. It is needed only for one whose direction the task does not state."""
    patience: CountOrZero = 0
    """Stop after this many evaluations in a row without a better score. 0 never stops early."""
    save_every: CountOrZero = 500
    """Updates between checkpoints. The last update and each best score are always saved."""
    keep: Annotated[int, Ge(2)] = 2
    """How many of the latest checkpoints to keep, besides the best."""
    log_every: CountOrZero = 0
    """Updates between lines of progress in a log file. 0 writes about twenty, and at least one a minute."""
    tensorboard: bool = False
    """The same as callbacks.tensorboard."""
    device: str = "cpu"
    """Where to compute: cpu, gpu or ascend. An id may follow, as in gpu:1; else DEVICE_ID gives it."""
    workers: Count = 1
    """Processes that share each update. Under msrun, its number of workers."""
    reduce: Literal["update", "micro-batch"] = "update"
    """Whether workers add their gradients up once for each update, or after each micro-batch."""
    sync_batch_norm: bool | None = None
    """Whether batch norm measures the examples of all workers together. By default it does where that costs next to
    nothing: on a CPU with the extra `mpi`."""
    mode: Literal["graph", "pynative"] = "graph"
    """Compile the step, or run it operator by operator: slower, but it can be debugged."""
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    """Of matrix products and convolutions in training. Weights and sums stay float32; float16 adds a loss scale."""
    convert: bool = True
    """Give the cells of `mindspore.nn` in a network zoo's fused kernels, and make their dropout resume exactly."""
    follow_attributes: bool = False
    """Apply a change such as `bn.eps = 1e-3` to a stock cell that is built already, which MindSpore ignores."""
    check_code: bool = True
    """Refuse to use or resume a run if the installed code no longer gives the answers that its checkpoint keeps."""
    fusion: Literal["auto", "on", "off"] = "auto"
    """Graph-kernel fusion. `auto` is on for a graph on a GPU."""
    sink: CountOrZero | None = None
    """Updates that are started, with their batches on the device, before a loss is read. Unset, 16; on a CPU, 0."""
    upload_patience: NotNegative = 120.0
    """Seconds to keep trying after the last update, if object storage cannot be reached."""

    def __post_init__(self) -> None:
        if self.epochs and self.steps:
            raise ValueError("give epochs or steps, not both.")
        if self.folds == 1 or self.fold > self.folds:
            raise ValueError("--folds must be at least 2, and train.fold at most that.")
        if not self.evaluate and (self.folds or self.target_accuracy):
            raise ValueError("--folds and train.target_accuracy need scored rows. Leave --no-eval out.")
        if any(group.keys() >= {"lr", "lr_scale"} or len(group) < 2 for group in self.groups):
            raise ValueError(
                "each group in train.groups must set lr, lr_scale or weight_decay, and cannot set both lr and lr_scale."
            )
        if not re.fullmatch(r"cpu|(gpu|ascend)(:\d+)?", self.device):
            raise ValueError(f"there is no device '{self.device}'. Use cpu, gpu, ascend, or one with an id: gpu:1.")
        if self.fusion == "on" and (self.device == "cpu" or self.mode != "graph"):
            raise ValueError("fusion needs graph mode on a GPU or Ascend. Leave train.fusion out.")

    @property
    def is_cross_validated(self) -> bool:
        """Whether this run trains on all rows, and takes its scores from the runs of its folds."""
        return bool(self.folds and not self.fold)

    @property
    def updates_ahead(self) -> int:
        if self.sink is not None:
            return self.sink
        return 0 if self.device == "cpu" else 16

    @property
    def global_batch(self) -> int:
        """Examples in one update."""
        return self.batch_size * self.accumulate * self.workers


class ExportOptions(Options):
    """What to write into the run's folder `export` when training ends."""

    format: str = ""
    """One that `zoo export` takes. Unset, nothing is exported."""
    batch_size: Count | None = None
    """Fixes a graph's batch size. Unset, it is free, but 1 in AIR."""
    length: Count | None = None
    """Fixes the tokens or steps that a graph takes. Unset, they are free where the recipe allows that."""
    precision: str = ""
    """Of the exported weights, as `zoo export --precision` takes it. Unset, it is the format's usual one."""
