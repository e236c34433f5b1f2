"""The inputs and the seeded models of tests/fixtures/generators.json. The script that writes it imports this too."""

import json

import numpy as np
import safetensors.numpy

from seeded import rng, seeded_weights

WORDS = 12
EXAMPLES = [([3, 7, 4, 11, 9, 5, 8, 2], [1, 5, 9, 3, 3, 10, 6]), ([6, 10, 2], [1, 8, 4, 11])]
"""Each is a source and a target. A decoder reads only the target."""
REAL_EXAMPLES = [
    (rng("source").randint(5, 3000, 150).tolist(), [2, *rng("target").randint(5, 3000, 9).tolist()]),
    ([13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1], [0, 644, 4598, 229]),
]
SOME_WORDS = slice(0, 32_000, 4000)


def seeded(name, *shape):
    return rng(name).standard_normal(shape).astype(np.float32)


def write_seeded(folder, reference, **changed):
    """Writes a model as transformers saves it. A field of the config that is changed to ... is left out."""
    folder.mkdir(exist_ok=True)
    config = {name: value for name, value in (reference["config"] | changed).items() if value is not ...}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = seeded_weights(reference["shapes"])
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder
