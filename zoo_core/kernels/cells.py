"""What the cells of zoo's own networks use of the core. Each has a stock twin too, and asks `fused` which to run.

Other packages gain through those cells: this module is not public.
"""

from zoo_core.engine import on_cpu
from zoo_core.kernels.fields import mix_fields
from zoo_core.kernels.library import fused
from zoo_core.kernels.maps import batch_norm, convolve, max_pool
from zoo_core.kernels.rounding import round_in_range, ternary
from zoo_core.kernels.tokens import activate, add_layer_norm, attend, attention_scores, dense, layer_norm, log_sum_exp
from zoo_core.kernels.words import largest_response, lstm
from zoo_core.step.dropout import draw
from zoo_core.step.table import Table
from zoo_core.weights.loading import weights_are_blank

__all__ = [
    "Table", "activate", "add_layer_norm", "attend", "attention_scores", "batch_norm", "convolve", "dense", "draw",
    "fused", "largest_response", "layer_norm", "log_sum_exp", "lstm", "max_pool", "mix_fields", "on_cpu",
    "round_in_range", "ternary", "weights_are_blank",
]  # fmt: skip
