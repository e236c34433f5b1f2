import os
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import mindspore
import numpy as np
import pytest
from mindspore import nn

from helpers import FIXTURES
from zoo_core import UserError, load_weights
from zoo_core.runs.stored import open_weights

TORCH = FIXTURES / "torch_files"
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize("name", ["zipped.bin", "legacy.bin", "types.safetensors"])
def test_files_that_torch_wrote(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    tensors = open_weights(str(TORCH / name)).tensors
    expected = {
        "plain": MATRIX,
        "transposed": MATRIX.T,
        "slice": MATRIX[1:, 2],
        "half": MATRIX,
        "brain": MATRIX,
        "count": 7,
    }
    assert tensors.keys() == expected.keys()
    for each, values in expected.items():
        np.testing.assert_array_equal(tensors[each], values)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_torch_file_runs_no_code(zipped):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    if zipped:
        with zipfile.ZipFile("model.bin", "w") as archive:
            archive.writestr("model/data.pkl", pickle.dumps(MakesFolder()))
    else:
        Path("model.bin").write_bytes(pickle.dumps(MakesFolder()))
    with pytest.raises(UserError, match="runs no code"):
        open_weights("model.bin").tensors  # noqa: B018
    assert not Path("made").exists()


@pytest.mark.parametrize("crc", [False, True])
def test_a_ckpt_that_mindspore_wrote(crc):
    saved = [{"name": "matrix", "data": mindspore.Tensor(MATRIX)}, {"name": "rate", "data": mindspore.Tensor(0.5)}]
    mindspore.save_checkpoint(saved, "model.ckpt", crc_check=crc)
    tensors = open_weights("model.ckpt").tensors
    np.testing.assert_array_equal(tensors["matrix"], MATRIX)
    assert tensors["rate"] == 0.5


def test_a_ckpt_is_held_to_its_crc():
    mindspore.save_checkpoint([{"name": "matrix", "data": mindspore.Tensor(MATRIX)}], "saved.ckpt", crc_check=True)
    Path("model.ckpt").write_bytes(Path("saved.ckpt").read_bytes().replace(MATRIX[1].tobytes(), MATRIX[2].tobytes()))
    with pytest.raises(UserError, match=r"model\.ckpt is damaged.*CRC"):
        open_weights("model.ckpt").tensors  # noqa: B018


@pytest.mark.parametrize("name", ["zipped.bin", "legacy.bin", "types.safetensors"])
def test_the_content_tells_the_format(name):
    shutil.copyfile(TORCH / name, "last.ckpt")
    np.testing.assert_array_equal(open_weights("last.ckpt").tensors["plain"], MATRIX)


@pytest.mark.parametrize("name", ["tutorial.pt", "own_key.pt"])
def test_the_weights_are_found_in_a_training_checkpoint(name):
    np.testing.assert_equal(open_weights(str(TORCH / name)).tensors, {"weight": MATRIX})


def test_a_checkpoint_of_two_networks_is_ambiguous():
    with pytest.raises(UserError, match="several state dicts: generator, discriminator"):
        open_weights(str(TORCH / "two_networks.pt")).tensors  # noqa: B018


@pytest.mark.parametrize("name", ["model.safetensors", "model.bin", "model.ckpt"])
def test_a_damaged_file_is_named(name):
    Path(name).write_bytes(b"\x08\xff" * 20)
    with pytest.raises(UserError, match=f"{name} is damaged"):
        open_weights(name).tensors  # noqa: B018


def test_a_hub_that_cannot_be_reached_says_how_to_go_on(monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.utils.http_backoff", unreachable)
    with pytest.raises(UserError, match=r"someone/model.*give its path"):
        open_weights("someone/model")


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"other": MATRIX}, "None of the 1 tensors"),
        ({"weight": MATRIX}, "lacks 1 of the network's 2 tensors: bias"),
        ({"weight": MATRIX, "bias": MATRIX[:, 0], "more": MATRIX}, "no place for: more"),
        ({"weight": MATRIX.T, "bias": MATRIX[:, 0]}, r"weight is \[4, 3\], not \[3, 4\]"),
        ({"weight": MATRIX * np.nan, "bias": MATRIX[:, 0]}, "NaN"),
    ],
)
def test_the_loader_is_strict(tensors, message):
    with pytest.raises(UserError, match=message):
        load_weights(nn.Dense(4, 3), tensors, "the file")
