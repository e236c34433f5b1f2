"""Refuses a model that cannot fit in memory, from its options alone and so before its weights are downloaded."""

import math

from zoo_core import Setup, UserError, memory_limit
from zoo_models import GenerativeModel

_GB = 2**30
_PROCESS = _GB // 2  # Python and MindSpore


def refuse_if_too_large(setup: Setup) -> None:
    """Raises UserError if the least that the run needs is more than the memory. Batches need more than that."""
    model, train = setup.config.model, setup.config.train
    assert isinstance(model, GenerativeModel)
    name, available = "The model" if setup.start is None else setup.start.name, memory_limit()
    try:
        weights = sum(map(math.prod, model.shapes().values()))
    except MemoryError as error:
        raise UserError(f"One tensor of {name} alone is larger than the memory. Take a smaller model.") from error

    def needed(copies: int, processes: int) -> int:
        return processes * (_PROCESS + copies * 4 * weights)

    has_lora = train.lora and (setup.start is not None or setup.given("train.lora"))  # from scratch, it is turned off
    trains_all = not (setup.importing or has_lora or train.freeze)
    copies = 1
    if trains_all and train.device == "cpu":  # another device keeps the rest in its own memory
        # The gradients, the optimizer's state, and at the end the best checkpoint, which is read back for its scores.
        copies += 1 + len(setup.config.optimizer.slots()) + (1 if train.evaluate else 0)
    workers = 1 if setup.importing else train.workers
    if needed(copies, workers) <= available:
        return
    remedies = ["take a smaller model"]
    if workers > 1 and needed(copies, 1) <= available:
        remedies.insert(0, "use fewer --workers")
    if copies > 1 and setup.start is not None and needed(1, workers) <= available:
        remedies.insert(0, "add --set train.lora=16")
    purpose = "to load" if setup.importing else "to train in full" if trains_all else "to train"
    raise UserError(
        f"{name} has {weights:,} weights, which need at least {needed(copies, workers) / _GB:.1f} GB {purpose}, and "
        f"there are {available / _GB:.1f} GB of memory. To go on, {', or '.join(remedies)}."
    )
