"""The fused CPU kernels as operators, and the way to ship more of them.

Ask `fused` with a kernel's group before calling it, and keep a fallback on stock operators beside the call.
"""

from zoo_core.ops import onnx
from zoo_core.ops.conversion import convert
from zoo_core.ops.converted import Converted
from zoo_core.ops.layers.activation import activate
from zoo_core.ops.layers.attention import attend, attention_scores
from zoo_core.ops.layers.batch_norm import batch_norm
from zoo_core.ops.layers.convolution import convolve
from zoo_core.ops.layers.dense import DenseLayer, dense
from zoo_core.ops.layers.dense_log_sum_exp import dense_log_sum_exp
from zoo_core.ops.layers.dropout import apply_mask, dropout_mask
from zoo_core.ops.layers.embedding import embed
from zoo_core.ops.layers.layer_norm import add_layer_norm, layer_norm
from zoo_core.ops.layers.log_sum_exp import log_sum_exp
from zoo_core.ops.layers.max_pool import max_pool
from zoo_core.ops.layers.residual import add_dropped, add_scaled, apply_gates
from zoo_core.ops.layers.rms_norm import rms_norm
from zoo_core.ops.layers.rotary import rotate
from zoo_core.ops.library import fused
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Group, constant
from zoo_core.ops.precision import has_precision
from zoo_core.ops.prepacked import PreparedWeight, empty_panels
from zoo_core.ops.table import EmbeddingTable
from zoo_core.ops.update import Update
from zoo_core.runtime.device import on_cpu
from zoo_core.runtime.parameters import blank_weights, weights_are_blank

__all__ = [
    "Converted",
    "DenseLayer",
    "EmbeddingTable",
    "Group",
    "PreparedWeight",
    "Update",
    "activate",
    "add_dropped",
    "add_layer_norm",
    "add_scaled",
    "apply_gates",
    "apply_mask",
    "attend",
    "attention_scores",
    "batch_norm",
    "blank_weights",
    "constant",
    "convert",
    "convolve",
    "dense",
    "dense_log_sum_exp",
    "dropout_mask",
    "embed",
    "empty_panels",
    "fused",
    "has_precision",
    "is_float32",
    "layer_norm",
    "log_sum_exp",
    "max_pool",
    "on_cpu",
    "onnx",
    "operation",
    "rms_norm",
    "rotate",
    "weights_are_blank",
]
