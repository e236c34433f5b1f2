"""zoo's core. These names are its whole public interface; each is imported when it is first used."""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo_core.runtime import lock as _lock  # noqa: F401 (it must see every fork)

if TYPE_CHECKING:
    from zoo_core import metrics
    from zoo_core.api import export_steps
    from zoo_core.api.callback import Callback, TrainState
    from zoo_core.api.generation import Generation, GenerationSettings, TextGenerator
    from zoo_core.api.hooks import Rescaling, StepHooks
    from zoo_core.api.lora import LoraWeights
    from zoo_core.api.outcomes import Outcomes
    from zoo_core.api.parts import Adapter, Metric, Model, Optimizer, Schedule, WrapCell
    from zoo_core.api.recipe import Recipe
    from zoo_core.api.setup import Setup
    from zoo_core.api.task import Batch, Batcher, EarlyStopping, Graph, InputField, Objective, Phase, Sampler, Task
    from zoo_core.api.weight_formats import WeightFormat
    from zoo_core.auditing.audit import audit
    from zoo_core.base import binary_tables, text_files
    from zoo_core.base.console import muted, say, warn
    from zoo_core.base.errors import MissingLabels, UserError, a_few, shell_option, suggest
    from zoo_core.base.machine import memory_limit
    from zoo_core.base.rng import generator
    from zoo_core.checks.suite import CheckReport, check
    from zoo_core.data import dates
    from zoo_core.data.dataset import Dataset, column_name, evenly_spaced
    from zoo_core.data.formats import DataFile, FileDataset, Format
    from zoo_core.data.labels import Labels
    from zoo_core.data.packing import Packer
    from zoo_core.data.rows import Rows
    from zoo_core.data.splits import Splits
    from zoo_core.executor.replaying import replaying
    from zoo_core.inference.model import TrainedModel, load
    from zoo_core.inference.writing import TextStream
    from zoo_core.ops import kernels
    from zoo_core.ops.layers.dropout import Dropout
    from zoo_core.ops.library import stock_operators
    from zoo_core.runs.result import Result
    from zoo_core.runtime.compiled import Compiled
    from zoo_core.runtime.parameters import Frozen
    from zoo_core.runtime.turns import give_way, in_background, in_parallel
    from zoo_core.training.importing import import_model
    from zoo_core.training.train import train
    from zoo_core.tuning.tune import tune
    from zoo_core.weights.lazy import LazyTensors
    from zoo_core.weights.loading import load_weights
    from zoo_core.weights.sources import Weights

__all__ = [
    "Adapter",
    "Batch",
    "Batcher",
    "Callback",
    "CheckReport",
    "Compiled",
    "DataFile",
    "Dataset",
    "Dropout",
    "EarlyStopping",
    "FileDataset",
    "Format",
    "Frozen",
    "Generation",
    "GenerationSettings",
    "Graph",
    "InputField",
    "Labels",
    "LazyTensors",
    "LoraWeights",
    "Metric",
    "MissingLabels",
    "Model",
    "Objective",
    "Optimizer",
    "Outcomes",
    "Packer",
    "Phase",
    "Recipe",
    "Rescaling",
    "Result",
    "Rows",
    "Sampler",
    "Schedule",
    "Setup",
    "Splits",
    "StepHooks",
    "Task",
    "TextGenerator",
    "TextStream",
    "TrainState",
    "TrainedModel",
    "UserError",
    "WeightFormat",
    "Weights",
    "WrapCell",
    "a_few",
    "audit",
    "binary_tables",
    "check",
    "column_name",
    "dates",
    "evenly_spaced",
    "export_steps",
    "generator",
    "give_way",
    "import_model",
    "in_background",
    "in_parallel",
    "kernels",
    "load",
    "load_weights",
    "memory_limit",
    "metrics",
    "muted",
    "replaying",
    "say",
    "shell_option",
    "stock_operators",
    "suggest",
    "text_files",
    "train",
    "tune",
    "warn",
]

# The imports above are the one record of where each name lives.
_HOMES = {
    alias.name: node.module
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
    if alias.name in __all__
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'zoo_core' has no attribute '{name}'")
        import_module("zoo_core.base.environment").quiet_engine()
        home = import_module(_HOMES[name])
        return vars(home).get(name) or import_module(f"{home.__name__}.{name}")  # some names are modules

    def __dir__() -> list[str]:
        return __all__
