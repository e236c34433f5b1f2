"""`train.lora`: its rate, which weights get factors or train in full, and which of them a checkpoint must hold."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from mindspore import Parameter, nn

from zoo_core.api.config import Config
from zoo_core.api.hooks import overrides
from zoo_core.api.setup import Setup
from zoo_core.api.task import Task
from zoo_core.base.console import say, warn
from zoo_core.base.context import replaced
from zoo_core.base.errors import UserError, a_few, counted
from zoo_core.base.files import digest
from zoo_core.base.rng import generator
from zoo_core.config.layers import flatten
from zoo_core.config.settings import SCRATCH, TrainOptions
from zoo_core.ops.lora import add_factors, convolution_weights, dense_matrices, embedding_tables
from zoo_core.ops.table import EmbeddingTable
from zoo_core.runs.checkpoints import ADAPTER, WEIGHTS, Checkpoint, Tensors
from zoo_core.runs.lora import PLAN, LoraPlan, base_of, check_plan, read_base
from zoo_core.runtime.parameters import arrays_of, parameters_of
from zoo_core.training.groups import selected
from zoo_core.weights.loading import load_parameters, load_weights

_RATE_MULTIPLE, _LOWEST_RATE, _HIGHEST_RATE = 10, 5e-4, 1e-3
_DETAILS = ("train.lora_alpha", "train.lora_layers", "train.lora_tables", "train.lora_full")


def propose_lora(setup: Setup) -> None:
    """Fits the recipe's rank to the start weights, and its rate to the rank."""
    config = setup.config
    from_preset = flatten(config.recipe.presets.get(config.preset, {}))
    usual = flatten(config.recipe.defaults) | from_preset
    usual_rank, usual_rate = usual.get("train.lora"), usual.get("train.lr")
    if not _is_pretrained(config.train):
        if config.train.lora and not (setup.given("train.lora") or "train.lora" in from_preset):
            say("There are no start weights for LoRA to adapt, so all weights train.")
            setup.prefer({"train.lora": 0}, "training from scratch")
    elif (rate := config.train.lr) and config.train.lora and not usual_rank:
        setup.prefer({"train.lr": rate_with_lora(rate, config.train)}, "train.lora")
    elif rate and usual_rank and not config.train.lora and rate == usual_rate:
        setup.prefer({"train.lr": float(f"{rate / _RATE_MULTIPLE:.3g}")}, "training without LoRA")
    if not setup.config.train.lora and (idle := [key for key in _DETAILS if _is_changed(setup, key)]):
        raise UserError(f"{idle[0]} does nothing without LoRA. Add --set train.lora=RANK, or leave it out.")


def rate_with_lora(rate: float, options: TrainOptions) -> float:
    """Turns a rate for training all weights into this run's. The factors start at zero, and need larger steps."""
    if not (options.lora and _is_pretrained(options)):
        return rate
    return max(rate, min(max(float(f"{rate * _RATE_MULTIPLE:.3g}"), _LOWEST_RATE), _HIGHEST_RATE))


def _is_pretrained(options: TrainOptions) -> bool:
    return options.init_from != SCRATCH or bool(options.teacher)


def _is_changed(setup: Setup, key: str) -> bool:
    return setup.given(key) and setup.config.value(key) != getattr(TrainOptions(), key.removeprefix("train."))


class Lora:
    """A network that trains with LoRA, and what is known of its base."""

    def __init__(self, network: nn.Cell, plan: LoraPlan, checksums: Mapping[str, str], seed: int) -> None:
        """Gives the network its factors and freezes the rest. `checksums` are those of the base's weights, by path."""
        self.plan, self._network, self._checksums = plan, network, checksums
        weights = parameters_of(network)
        matrices = dense_matrices(network) | convolution_weights(network) | embedding_tables(network)
        if lost := [path for path in (*plan.layers, *plan.tables) if path not in matrices]:
            raise UserError(
                f"This run adapts {a_few(lost, 3)}, which LoRA cannot adapt in the installed code. "
                "Install the code that it was trained with, or start a new run from it with --init-from."
            )
        self.base_size = sum(weight.size for weight in weights.values())
        for path in weights.keys() - plan.in_full:
            weights[path].requires_grad = False
        starts = _start_values(plan, weights, seed)
        add_factors([(matrices[path], down) for path, down in starts.items()], plan.alpha / plan.rank)

    @classmethod
    def started(cls, setup: Setup, task: Task) -> "Lora":
        """Loads the start weights of a new run, and adapts the layers that they supply."""
        config, weights = setup.config, parameters_of(task.network)
        _refuse_swapped_weights(config, weights)
        with _watching(weights) as supplied:
            config.recipe.start(setup, task)
        layers, tables, in_full = _choose(task.network, config, supplied)
        checksums, source = _checksums_of(weights), config.train.init_from
        plan = LoraPlan(
            rank=config.train.lora,
            alpha=config.train.lora_alpha or 2.0 * config.train.lora,
            layers=layers,
            tables=tables,
            in_full=in_full,
            source=source,
            revision=setup.revisions.get(source),
            base_digest=digest(checksums),
        )
        return cls(task.network, plan, checksums, config.train.seed)

    @classmethod
    def resumed(cls, network: nn.Cell, base: Checkpoint, seed: int) -> "Lora":
        """Loads a run's own base, so that the start weights are not needed again."""
        plan, tensors = read_base(base)
        load_weights(network, tensors, str(base.folder / WEIGHTS))
        return cls(network, plan, _checksums_of(parameters_of(network)), seed)

    def load(self, checkpoint: Checkpoint, tensors: dict[str, np.ndarray]) -> None:
        """Loads weights of a checkpoint. Any other weight that has left the base goes back to it."""
        check_plan(checkpoint, self.plan)
        unlike_base = self.unlike_base()
        if left := [path for path in unlike_base if path not in tensors and path in self._checksums]:
            base = base_of(checkpoint)
            tensors |= {path: base[path] for path in left}
        loaded, weights = {*tensors, *unlike_base}, parameters_of(self._network).items()
        load_parameters({path: weight for path, weight in weights if path in loaded}, tensors, str(checkpoint.folder))

    def base_files(self) -> dict[str, Tensors | bytes]:
        """Returns the files of the base. Call it before training."""
        weights = arrays_of(parameters_of(self._network))
        return {WEIGHTS: {path: weights[path] for path in self._checksums}, PLAN: self.plan.to_bytes()}

    def unlike_base(self) -> list[str]:
        """Lists the weights that train, and the frozen ones that have changed, as by measuring or by a task's hand."""
        return [
            path
            for path, weight in parameters_of(self._network).items()
            if weight.requires_grad or self._checksums.get(path) != _checksum(weight)
        ]

    def checkpoint_files(self, weights: Tensors) -> dict[str, Tensors | bytes]:
        return {ADAPTER: weights, PLAN: self.plan.to_bytes()}

    def announce(self) -> None:
        weights, plan = parameters_of(self._network), self.plan
        trained = sum(weight.size for weight in weights.values() if weight.requires_grad)
        tables = f" and the table {a_few(plan.tables, 3)}" if plan.tables else ""
        in_full = f" These train in full: {a_few(plan.in_full, 4)}." if plan.in_full else ""
        kind = "dense layer" if all(weights[path].ndim == 2 for path in plan.layers) else "layer"
        say(
            f"LoRA of rank {plan.rank} adapts {counted(len(plan.layers), kind)}{tables}, so {trained:,} of "
            f"{self.base_size:,} weights train ({trained / self.base_size:.2%}).{in_full}"
        )


def _start_values(plan: LoraPlan, weights: Mapping[str, Parameter], seed: int) -> dict[str, np.ndarray]:
    """Draws each `A` as PEFT does: Kaiming-uniform with a slope of √5 for a dense layer, and normal for a table."""
    starts = {}
    for path in (*plan.layers, *plan.tables):
        rng, columns = generator(seed, "lora", path), math.prod(weights[path].shape[1:])
        bound, shape = columns**-0.5, (plan.rank, columns)
        values = rng.standard_normal(shape) if path in plan.tables else rng.uniform(-bound, bound, shape)
        starts[path] = values.astype(np.float32)
    return starts


def _choose(network: nn.Cell, config: Config, supplied: Collection[str]) -> tuple[list[str], list[str], list[str]]:
    """Returns the paths of the dense layers' matrices and the tables to adapt, and of the weights to train in full."""
    options, weights, dense = config.train, parameters_of(network), _adaptable_layers(network)
    if not dense:
        raise UserError(
            f"LoRA adapts dense layers, and the model '{config.names['model']}' has none. Use --set train.lora=0. "
            "A layer of your own counts if it derives from zoo_core.kernels.DenseLayer."
        )
    trainable = [path for path, weight in weights.items() if weight.requires_grad]
    asked_in_full = selected(options.lora_full, list(weights), "train.lora_full")
    adaptable = [path for path in trainable if path not in asked_in_full and (path in supplied or not supplied)]
    wanted_layers = selected(options.lora_layers, dense, "train.lora_layers", "dense layer")
    wanted_tables = _wanted_tables(network, options, supplied)
    layers, tables = ([path for path in adaptable if path in wanted] for wanted in (wanted_layers, wanted_tables))
    if not layers:
        raise UserError(
            f"LoRA has no layer to adapt: each dense layer ({a_few(dense, 3)}) is new, frozen, or left out by "
            "train.lora_layers or train.lora_full. Use --set train.lora=0. To train only some weights then, add "
            "--set 'train.freeze=*,!PATTERN'."
        )
    if not supplied:
        (say if config.demo else warn)(
            "No start weights were loaded, so LoRA adapts random dense layers, and all other weights train in full. "
            "From scratch, --set train.lora=0 usually learns more."
        )
    unadapted = [path for path in trainable if path not in layers and path not in tables]
    return layers, tables, [path for path in unadapted if path in asked_in_full or path not in supplied]


def _adaptable_layers(network: nn.Cell) -> list[str]:
    """The dense layers, and the convolutions of a network that is mostly those, whose dense layer is only its head."""
    weights, convolutions = parameters_of(network), convolution_weights(network)
    total, in_convolutions = (sum(weights[path].size for path in paths) for paths in (weights, convolutions))
    return [*(convolutions if in_convolutions > total / 2 else ()), *dense_matrices(network)]


def _wanted_tables(network: nn.Cell, options: TrainOptions, supplied: Collection[str]) -> set[str]:
    """A model that is mostly one table learns mostly there, and its dense layers alone fall far short of that."""
    tables, weights = embedding_tables(network), parameters_of(network)
    if options.lora_tables is not None:
        return selected(options.lora_tables, list(tables), "train.lora_tables", "embedding table")
    if options.lora_layers != TrainOptions.lora_layers:
        return set()
    total = sum(weight.size for weight in weights.values())
    # One that is not sparse may be the output layer too, whose gradient is what LoRA is meant to spare.
    looked_up = [path for path, (cell, _) in tables.items() if not isinstance(cell, EmbeddingTable) or cell.sparse]
    return {path for path in looked_up if path in supplied and weights[path].size > total / 2}


def _refuse_swapped_weights(config: Config, weights: Mapping[str, Parameter]) -> None:
    trainable = {path: weight for path, weight in weights.items() if weight.requires_grad}
    for name, cell in config.wrap_cells.items():
        if cell is not None and (hooks := cell.build(trainable)) is not None and overrides(hooks, "forward_weights"):
            raise UserError(
                f"The wrap-cell {name} replaces the weights in each step, and LoRA would hide them from it. "
                f"Use --set train.lora=0, or turn it off with --set wrap_cells.{name}=false."
            )


@contextmanager
def _watching(weights: Mapping[str, Parameter]) -> Iterator[set[str]]:
    """Collects the paths of the weights that are set inside, by zoo's loader, MindSpore's, or a recipe's own code.

    Comparing values would not do, since a loaded bias or scale may equal its start value.
    """
    arrays_of(weights)  # MindSpore may draw start values only when they are first read
    paths, supplied, set_data = {id(weight): path for path, weight in weights.items()}, set[str](), Parameter.set_data

    def noting(weight: Parameter, *arguments: Any, **named: Any) -> Any:
        if id(weight) in paths:
            supplied.add(paths[id(weight)])
        return set_data(weight, *arguments, **named)

    with replaced(Parameter, "set_data", noting):
        yield supplied


def _checksums_of(weights: Mapping[str, Parameter]) -> dict[str, str]:
    return {path: _checksum(weight) for path, weight in weights.items()}


def _checksum(weight: Parameter) -> str:
    return hashlib.sha256(np.ascontiguousarray(weight.asnumpy()).data).hexdigest()
