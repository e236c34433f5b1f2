"""How an optimizer's rule joins the fused update."""

from typing import NamedTuple


class Update(NamedTuple):
    """What the method `fused_update(scalars)` of an optimizer's cell returns: the `UPDATE_RULE` that does the same as
    its `construct`, for all weights at once.

    A weight that decays adds `decay` times itself to its gradient, and is multiplied by `shrink`, before the rule.
    """

    group: str
    function: str
    scalars: tuple[float, ...]
    decay: float = 0.0
    shrink: float = 1.0
