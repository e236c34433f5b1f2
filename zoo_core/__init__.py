"""zoo's core. These names are its whole public interface; each is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo_core import metrics
    from zoo_core.checks.suite import CheckReport, check
    from zoo_core.console import say
    from zoo_core.data import text_files
    from zoo_core.data.dataset import Dataset
    from zoo_core.data.keys import generator
    from zoo_core.data.labels import Labels
    from zoo_core.data.packing import Packer
    from zoo_core.data.rows import Rows
    from zoo_core.data.splits import Splits
    from zoo_core.engine import Compiled, Frozen
    from zoo_core.errors import MissingLabels, UserError
    from zoo_core.kernels import cells as _kernels  # noqa: F401
    from zoo_core.kernels.library import stock_operators
    from zoo_core.parts import Model, Optimizer, WrapCell
    from zoo_core.recipe import Recipe, Setup, WeightFormat
    from zoo_core.runs.result import Result
    from zoo_core.runs.trained import TrainedModel, load
    from zoo_core.step.dropout import Dropout
    from zoo_core.step.hooks import StepHooks
    from zoo_core.task import Batch, Graph, Phase, Task
    from zoo_core.training.callbacks import Callback, TrainState
    from zoo_core.training.importing import import_model
    from zoo_core.training.train import train
    from zoo_core.weights.loading import load_weights
    from zoo_core.weights.sources import Weights

_HOMES = {
    # Using zoo
    "train": "training.train",
    "import_model": "training.importing",
    "load": "runs.trained",
    "check": "checks.suite",
    "CheckReport": "checks.suite",
    "TrainedModel": "runs.trained",
    "Result": "runs.result",
    "Callback": "training.callbacks",
    "TrainState": "training.callbacks",
    "UserError": "errors",
    # The parts that a plugin registers
    "Recipe": "recipe",
    "Model": "parts",
    "Dataset": "data.dataset",
    "Optimizer": "parts",
    "WrapCell": "parts",
    # What those parts receive and build
    "Setup": "recipe",
    "Splits": "data.splits",
    "Weights": "weights.sources",
    "Task": "task",
    "Phase": "task",
    "Rows": "data.rows",
    "Batch": "task",
    "Graph": "task",
    "WeightFormat": "recipe",
    "StepHooks": "step.hooks",
    "MissingLabels": "errors",
    # Helpers
    "Compiled": "engine",
    "Frozen": "engine",
    "Dropout": "step.dropout",
    "Labels": "data.labels",
    "Packer": "data.packing",
    "generator": "data.keys",
    "load_weights": "weights.loading",
    "stock_operators": "kernels.library",
    "say": "console",
    "metrics": "metrics",
    "text_files": "data.text_files",
    # For zoo's own networks, and not public
    "_kernels": "kernels.cells",
}
__all__ = [
    "Batch", "Callback", "CheckReport", "Compiled", "Dataset", "Dropout", "Frozen", "Graph", "Labels", "MissingLabels",
    "Model", "Optimizer", "Packer", "Phase", "Recipe", "Result", "Rows", "Setup", "Splits", "StepHooks", "Task",
    "TrainState", "TrainedModel", "UserError", "WeightFormat", "Weights", "WrapCell", "check", "generator",
    "import_model", "load", "load_weights", "metrics", "say", "stock_operators", "text_files", "train",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'zoo_core' has no attribute '{name}'")
        import_module("zoo_core.quiet").quiet_engine()
        home = import_module(f"zoo_core.{_HOMES[name]}")
        return getattr(home, name, home)

    def __dir__() -> list[str]:
        return __all__
