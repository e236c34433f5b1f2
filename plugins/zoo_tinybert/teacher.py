"""What a frozen teacher makes of each example: worked out once, and read back from disk in later epochs."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core import Compiled, Frozen, Rows, kernels, say
from zoo_models import TextEncoder
from zoo_text import Packed

_SHARE_OF_DISK = 0.5
_WORTH_FROM_EPOCHS = 1.1
Arrays = Mapping[str, Tensor]
HostArrays = Mapping[str, np.ndarray]
TeacherOutputs = dict[str, np.ndarray]


class _Traced(nn.Cell):
    def __init__(self, network: nn.Cell, layers: Sequence[int], outputs: bool) -> None:
        super().__init__()
        self.network, self.layers, self.outputs = network, tuple(layers), outputs

    def construct(self, batch: Arrays) -> tuple[Tensor, ...]:
        if not self.layers:
            return (self.network(batch),)
        states, scores = self.network.encoder.trace(batch)
        chosen_states = ops.stack([states[layer] for layer in self.layers])
        chosen_scores = ops.stack([scores[layer - 1] for layer in self.layers[1:]])
        if not self.outputs:
            return chosen_states, chosen_scores
        return chosen_states, chosen_scores, self.network.read_out(states[-1], batch)


class Teacher:
    """A frozen teacher. Called with a `Packed` batch, it gives the arrays that a distillation loss needs.

    They are `teacher_states` and `teacher_scores` for the chosen `layers`, of which 0 is the embeddings, and with
    `outputs` also `teacher_outputs`.
    """

    def __init__(
        self, network: nn.Cell, model: TextEncoder, layers: Sequence[int] = (), *, outputs: bool = False
    ) -> None:
        self._cell, self._model, self._layers = Frozen(_Traced(network, layers, outputs)), model, len(layers)
        self._run = Compiled(self._cell.set_train(False))
        self._names = ["teacher_states", "teacher_scores"] if layers else []
        self._names += ["teacher_outputs"] if outputs else []
        self._outputs = network.classifier.weight.shape[0] if outputs else 0
        self._tags, self._stock_attention = network.per_token, network.encoder.stock_attention
        self._file: IO[bytes] | None = None
        self._offsets: dict[bytes, int] = {}

    def begin(self, rows: Rows, epochs: float, scratch: Path) -> None:
        """Start a phase. If it has several epochs and the disk has room, each example is computed only once."""
        self._forget()
        if epochs < _WORTH_FROM_EPOCHS or not self._ignores_neighbours():
            return
        lengths = rows["length"].astype(np.float64)
        per_token = self._layers * self._model.hidden + self._outputs
        per_pair = max(self._layers - 1, 0) * self._model.heads
        needed = 4 * (lengths.sum() * per_token + (lengths**2).sum() * per_pair)
        if needed > _SHARE_OF_DISK * shutil.disk_usage(scratch).free:
            say(f"The teacher runs in each epoch: its outputs, {needed / 1e9:.1f} GB, would crowd {scratch}.")
            return
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 (it has no name, so a kill leaves nothing)

    def __call__(self, packed: Packed) -> TeacherOutputs:
        keys = list(_keys(packed)) if self._file else []
        if self._file and all(key in self._offsets for key in keys):
            return self._read(self._file, packed, keys)
        found = self._computed(packed)
        if self._file:
            try:
                self._write(self._file, packed, keys, found)
            except OSError as error:
                say(f"The teacher runs in each epoch, since its outputs cannot be kept: {error.strerror}.")
                self._forget()
        return found

    def _computed(self, packed: Packed) -> TeacherOutputs:
        tokens = {name: packed.arrays[name] for name in ("ids", "segments", "positions", "sequence_ids", "starts")}
        return dict(zip(self._names, self._run(tokens), strict=True))

    def _ignores_neighbours(self) -> bool:
        """Stock operators round differently at different places of a batch, which would break an exact resume."""
        fused = all(map(kernels.fused, ("activation", "attention", "dense", "layer-norm")))
        return (fused and not self._stock_attention) or not kernels.on_cpu()

    def _write(self, file: IO[bytes], packed: Packed, keys: Sequence[bytes], found: TeacherOutputs) -> None:
        for key, parts in zip(keys, _parts(packed, found, self._tags), strict=True):
            if key not in self._offsets:
                self._offsets[key] = file.seek(0, os.SEEK_END)
                file.writelines(part.tobytes() for part in parts)
        file.flush()

    def _read(self, file: IO[bytes], packed: Packed, keys: Sequence[bytes]) -> TeacherOutputs:
        rows, width = packed.arrays["ids"].shape
        shapes = {
            "teacher_states": (self._layers, rows * width, self._model.hidden),
            "teacher_scores": (self._layers - 1, rows, self._model.heads, width, width),
            "teacher_outputs": (packed.arrays["ids" if self._tags else "starts"].size, self._outputs),
        }
        found = {name: np.zeros(shapes[name], np.float32) for name in self._names}
        for key, parts in zip(keys, _parts(packed, found, self._tags), strict=True):
            file.seek(self._offsets[key])
            for part in parts:
                part[...] = np.frombuffer(file.read(part.nbytes), np.float32).reshape(part.shape)
        return found

    def _forget(self) -> None:
        if self._file:
            with suppress(OSError):  # closing tries again to write what a full disk refused
                self._file.close()
        self._file, self._offsets = None, {}


def _keys(packed: Packed) -> Iterator[bytes]:
    tokens = np.stack([packed.arrays["ids"].ravel(), packed.arrays["segments"].ravel()], axis=1)
    for start, length in zip(packed.starts, packed.lengths, strict=True):
        yield hashlib.blake2b(tokens[start : start + length].tobytes(), digest_size=16).digest()


def _parts(packed: Packed, found: TeacherOutputs, tags: bool) -> Iterator[list[np.ndarray]]:
    """Give for each example the views of the teacher's outputs that belong to it."""
    for slot, start, length in zip(packed.slots, packed.starts, packed.lengths, strict=True):
        row, first = divmod(start, packed.arrays["ids"].shape[1])
        tokens, within, parts = slice(start, start + length), slice(first, first + length), []
        if "teacher_states" in found:
            parts += [found["teacher_states"][:, tokens], found["teacher_scores"][:, row, :, within, within]]
        if (outputs := found.get("teacher_outputs")) is not None:
            parts.append(outputs[tokens if tags else slot])
        yield parts
