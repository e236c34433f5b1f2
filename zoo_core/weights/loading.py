"""Puts tensors into a network, strictly. MindSpore's own loader only warns when nothing matches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, nn

from zoo_core.base.console import say
from zoo_core.base.errors import UserError, a_few
from zoo_core.ops.prepacked import PreparedWeight
from zoo_core.runtime.lock import engine_lock
from zoo_core.runtime.parameters import assign, parameters_of


@engine_lock()
def load_weights(
    network: nn.Cell,
    tensors: Mapping[str, np.ndarray],
    source: str,
    *,
    new: Sequence[str] = (),
    spare: Sequence[str] = (),
) -> None:
    """Load every weight of the network by its path, or raise an error and load none.

    Paths that start with one of `new` keep their random values, and the user is told. Tensors whose names start with
    one of `spare` may be left over; any other tensor that the network has no place for is an error.
    """
    parameters = parameters_of(network)
    wanted = {path: parameter for path, parameter in parameters.items() if not path.startswith(tuple(new))}
    _check_fit(wanted, [name for name in tensors if not name.startswith((*new, *spare))], tensors, source)
    for path, parameter in wanted.items():  # one at a time, since they may be LazyTensors
        _load(parameter, tensors[path], share=False)
    if fresh := [path for path in parameters if path not in wanted]:
        say(f"Loaded {len(wanted)} tensors from {source}. The head is new: {a_few(fresh)}.")


def load_parameters(
    parameters: Mapping[str, Parameter], tensors: dict[str, Any], source: str, *, share: bool = False
) -> None:
    """Loads parameters strictly, and empties `tensors` as it goes, so that a model need not be in memory twice.

    With `share`, the parameters use the memory of the tensors. The caller must put any PreparedWeight in its place.
    """
    _check_fit(parameters, list(tensors), tensors, source)
    for path, parameter in parameters.items():
        _load(parameter, tensors.pop(path), share=share)


def _check_fit(parameters: Mapping[str, Parameter], names: list[str], tensors: Mapping[str, Any], source: str) -> None:
    """Requires the tensors of these names to be exactly what the parameters need."""
    remedy, present = "Give weights of this kind of network.", set(names)
    missing = [path for path in parameters if path not in present]
    if missing and len(missing) == len(parameters):
        raise UserError(
            f"None of the {len(names)} tensors in {source} ({a_few(names, 3)}) matches any of the network's "
            f"{len(parameters)} ({a_few(parameters, 3)}). {remedy}"
        )
    if missing:
        raise UserError(
            f"{source} lacks {len(missing)} of the network's {len(parameters)} tensors: {a_few(missing)}. {remedy}"
        )
    if unused := [name for name in names if name not in parameters]:
        raise UserError(
            f"{source} has {len(unused)} tensors that the network has no place for: {a_few(unused)}. {remedy}"
        )
    misfits, broken = [], []
    for path, parameter in parameters.items():
        tensor = tensors[path]
        if tensor.shape != tuple(parameter.shape):
            misfits.append(f"{path} is {list(tensor.shape)}, not {list(parameter.shape)}")
        broken += not_finite({path: tensor})
    if misfits:
        raise UserError(f"{len(misfits)} tensors in {source} have the wrong shape: {a_few(misfits, 3)}. {remedy}")
    if broken:
        raise UserError(f"{source} holds NaN or infinite values, in {a_few(broken)}. Use an earlier checkpoint.")


def _load(parameter: Parameter, values: Any, *, share: bool) -> None:
    if isinstance(values, PreparedWeight):
        return
    array = np.require(values, parameter.asnumpy().dtype, ["C", "W"])
    # MindSpore's own memory is never given back, so a weight that is packed later must not lie there.
    if share and array.ndim == 2:
        parameter.set_data(Tensor.from_numpy(array))
    else:
        assign(parameter, array)


def not_finite(tensors: Mapping[str, np.ndarray]) -> list[str]:
    arrays = {name: values for name, values in tensors.items() if not isinstance(values, PreparedWeight)}
    return [name for name, array in arrays.items() if not np.isfinite(array).all()]
