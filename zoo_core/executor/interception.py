"""Hands every operator that eager code calls to an object of zoo's, in place of MindSpore's own way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

import mindspore
import numpy as np
from mindspore import Parameter, Tensor, ops
from mindspore._c_expression import _DispatchGuardStack
from mindspore.graph.api import _pynative_executor
from mindspore.ops.auto_generate import gen_ops_def
from mindspore.ops.primitive import _run_op

from zoo_core.base.context import setting
from zoo_core.executor.array_operators import DTYPES

VIEWS = frozenset(
    {
        "Reshape",
        "View",
        "ExpandDims",
        "ExpandDimsView",
        "Squeeze",
        "Transpose",
        "TransposeView",
        "TransposeExtView",
        "Split",
        "SplitTensorView",
        "SplitWithSizeView",
        "ChunkView",
        "Slice",
        "SliceExtView",
        "SelectExtView",
        "NarrowView",
        "BroadcastTo",
        "BroadcastToView",
        "Contiguous",
        "StridedSlice",
        "Flatten",
    }
)
"""Their results may share memory with their inputs, which a later write in place relies on."""
_HAVE_NO_KERNEL = frozenset({"ProdExt", "LayerNormExt", "Empty", "EmptyLike"})  # they exist only on the usual path
_WRITES = ("side_effect_mem", "side_effect_io")


@dataclass(frozen=True)
class Operator:
    """One of MindSpore's operators, as a network called it."""

    name: str
    primitive: ops.Primitive | None
    """Operators of the older kind have one, which holds their attributes."""
    as_usual: Callable[..., Any] | None
    """MindSpore's usual path, where no other will do. It holds on to the inputs of the call."""

    @property
    def attributes(self) -> dict[str, Any]:
        return self.primitive.attrs if self.primitive else {}

    @property
    def has_effects(self) -> bool:
        return self.name.startswith("Inplace") or any(map(self.attributes.get, _WRITES))

    def on_mindspore(self, *inputs: Any) -> Any:
        """Runs it in a way that does not leak. The usual path loses 160 bytes for each argument that is no tensor."""
        if self.primitive:
            outputs = _run_op(self.primitive, self.name, inputs)
        elif self.as_usual:
            outputs = self.as_usual(*inputs)
        else:
            outputs = _run_op(_primitive(self.name), self.name, inputs)
        _pynative_executor.sync()  # or its error would arise in some later call
        return outputs


@cache
def _primitive(name: str) -> ops.Primitive:
    return ops.Primitive(name)


class Interceptor:
    """Leaves each operator to MindSpore. A subclass computes some in other ways."""

    def operator(self, operator: Operator, inputs: Sequence[Any]) -> Any:
        return operator.on_mindspore(*inputs)

    def saw_write(self, tensor: Any) -> None:
        """It is called before the tensor is changed."""


_INTERCEPTOR: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)


class _Mode(mindspore.MsDispatchMode):
    def __ms_dispatch__(self, func: Any, args: Sequence[Any], kwargs: Any = None) -> Any:
        if (interceptor := _INTERCEPTOR.get()) is None:
            return func(*args)
        primitive = args[0] if args and isinstance(args[0], ops.Primitive) else None
        is_special = func.name in VIEWS or func.name in _HAVE_NO_KERNEL or func.name.startswith("Inplace")
        operator = Operator(func.name, primitive, func if is_special else None)
        return not_intercepted(interceptor.operator, operator, args[2] if primitive else args)


_MODE = _Mode()


@contextmanager
def intercepted_by(interceptor: Interceptor) -> Iterator[None]:
    """Hold the engine's lock around this."""
    _adapt_mindspore()
    with setting(_INTERCEPTOR, interceptor), _MODE:
        yield


@contextmanager
def intercepted_again(interceptor: Interceptor) -> Iterator[None]:
    """For operators that the interceptor itself calls. MindSpore reports none of those until its modes are set anew."""
    depth = _DispatchGuardStack.depth()
    _DispatchGuardStack.clear()
    for _ in range(depth):
        _DispatchGuardStack.push(_MODE)
    with setting(_INTERCEPTOR, interceptor):
        yield


def not_intercepted(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    with setting(_INTERCEPTOR, None):
        return function(*arguments, **named)


@cache
def _adapt_mindspore() -> None:
    """MindSpore reports an operator only if it finds a tensor among the arguments, and does not look into lists.

    The adapters stay in place, since they change nothing while there is no interceptor.
    """
    for joining in (ops.Concat, type(gen_ops_def.concat_impl)):
        joining.__call__ = _with_tuple(joining.__call__)
    for filling, fill in ((ops.Zeros, np.zeros), (ops.Ones, np.ones), (ops.Eye, np.eye)):
        filling.__call__ = _filled_by(fill, filling.__call__)
    Parameter.set_data, Parameter.__setitem__ = _reported(Parameter.set_data), _reported(Parameter.__setitem__)


def _with_tuple(call: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def adapted(primitive: Any, tensors: Any, *axis: Any) -> Any:
        return call(primitive, tuple(tensors) if isinstance(tensors, list) else tensors, *axis)

    return adapted


def _filled_by(fill: Callable[..., np.ndarray], call: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def adapted(primitive: Any, *arguments: Any, **named: Any) -> Any:
        *sizes, dtype = arguments if len(arguments) > 1 else (*arguments, None)
        numpy_dtype = DTYPES.get(dtype or mindspore.float32)
        if _INTERCEPTOR.get() is None or named or isinstance(sizes[0], Tensor) or numpy_dtype is None:
            return call(primitive, *arguments, **named)
        return Tensor(fill(*sizes, dtype=numpy_dtype))

    return adapted


def _reported(write: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(write)
    def adapted(parameter: Parameter, *arguments: Any, **named: Any) -> Any:
        if interceptor := _INTERCEPTOR.get():
            interceptor.saw_write(parameter)
        return write(parameter, *arguments, **named)

    return adapted
