"""Which weights train, and how fast: `train.freeze`, `train.groups` and `train.layer_decay`."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from mindspore import nn

from zoo_core.base.console import say
from zoo_core.base.errors import UserError, a_few, counted
from zoo_core.config.settings import TrainOptions
from zoo_core.ops.lora import matrix_path
from zoo_core.runtime.parameters import parameters_of


def matched(pattern: str, paths: Sequence[str], option: str, kind: str = "weight") -> list[str]:
    """A pattern names weights, or the cells that hold them. A matrix's path also names its LoRA factors."""
    inside = f"{pattern.rstrip('.')}.*"
    if found := [
        path
        for path in paths
        if fnmatchcase(path, pattern) or fnmatchcase(matrix_path(path), pattern) or fnmatchcase(path, inside)
    ]:
        return found
    if not paths:
        raise UserError(f"{option} matches nothing, since this network has no {kind}. Leave it out.")
    tops = dict.fromkeys(path.partition(".")[0] for path in paths)
    raise UserError(
        f"The pattern '{pattern}' in {option} matches no {kind}. The paths begin with {a_few(tops, 12)}, "
        f"as in {paths[len(paths) // 2]}. Give such a path, with * for any text."
    )


def selected(patterns: Sequence[str], paths: Sequence[str], option: str, kind: str = "weight") -> set[str]:
    """Returns the paths that match. Later patterns win, and one that starts with ! takes its paths out again."""
    chosen = set[str]()
    for pattern in patterns:
        found = set(matched(pattern.removeprefix("!"), paths, option, kind))
        chosen = chosen - found if pattern.startswith("!") else chosen | found
    return chosen


def freeze(network: nn.Cell, patterns: Sequence[str]) -> None:
    parameters = parameters_of(network)
    frozen = selected(patterns, list(parameters), "train.freeze")
    if patterns and not frozen:
        raise UserError("train.freeze freezes nothing. To train only some weights, write: train.freeze=*,!PATTERN")
    if not frozen:
        return
    size = sum(parameters[path].size for path in frozen if parameters[path].requires_grad)
    for path in frozen:
        parameters[path].requires_grad = False
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise UserError("train.freeze leaves no weight to train. Exempt some, as in train.freeze=*,!classifier.")
    for path, cell in network.cells_and_names():
        if hasattr(cell, "use_batch_statistics") and {f"{path}.gamma", f"{path}.beta"} <= frozen:
            cell.use_batch_statistics = False
    say(f"{size:,} parameters are frozen.")


def layers_of(network: nn.Cell) -> dict[str, int]:
    """Counts for each weight how many layers lie between it and the head.

    The layers are the members of the outermost lists of cells, or without any list the network's own children. What
    comes before the first, such as embeddings, is one layer deeper, and what follows the last is the head.
    """
    cells = dict(network.cells_and_names())
    lists = [path for path, cell in cells.items() if path and isinstance(cell, nn.CellList | nn.SequentialCell)]
    prefixes = [f"{path}." for path in lists] or [""]
    numbers, layers = {}, set()
    for path in parameters_of(network):
        holder = next((prefix for prefix in prefixes if path.startswith(prefix)), None)
        if holder is not None:
            layers.add(holder + path.removeprefix(holder).partition(".")[0])
        follows_layers = holder is None and layers
        numbers[path] = len(layers) + 1 if follows_layers else len(layers)
    return {path: max(numbers.values()) - number for path, number in numbers.items()}


def rates_and_decays(network: nn.Cell, options: TrainOptions, peak: float) -> dict[str, tuple[float, float | None]]:
    """Returns each weight's multiple of the schedule's rate, and its group's weight decay if that has one."""
    depths, paths = layers_of(network) if options.layer_decay < 1 else {}, list(parameters_of(network))
    found: dict[str, tuple[float, float | None]] = {
        path: (options.layer_decay ** depths.get(path, 0), None) for path in paths
    }
    for group in options.groups:
        for path in matched(group["match"], paths, "train.groups"):
            multiple, decay = found[path]
            multiple = group["lr"] / peak if "lr" in group else multiple * group.get("lr_scale", 1)
            found[path] = multiple, group.get("weight_decay", decay)
    return found


def announce_rates(network: nn.Cell, options: TrainOptions, peak: float) -> None:
    """Says what rates the groups get, which also finds a pattern that matches nothing before any work."""
    if options.groups or options.layer_decay < 1:
        trained = {path for path, weight in parameters_of(network).items() if weight.requires_grad}
        rates = {path: pair for path, pair in rates_and_decays(network, options, peak).items() if path in trained}
        slowest, fastest = (pick(rates, key=lambda path: rates[path][0]) for pick in (min, max))
        say(
            f"The weights form {counted(len(set(rates.values())), 'group')}, with peak rates from "
            f"{rates[slowest][0] * peak:.3g} ({slowest}) to {rates[fastest][0] * peak:.3g} ({fastest})."
        )
