"""zoo against code that was not written for it: mindcv's architectures, unchanged."""

import copy
import shutil
from collections import deque
from pathlib import Path

import mindspore
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import zoo_core
from helpers import assert_same_run, slow_but_for
from seeded import rng
from zoo_core.runtime.compiled import eager
from zoo_mindcv import MindCv
from zoo_vision.samples import write_shapes

SIZES = {
    "resnet18": 64, "densenet121": 64, "googlenet": 224, "seresnet18": 64, "shufflenet_v2_x0_5": 64,
    "mobilenet_v3_small_100": 64, "efficientnet_b0": 64, "squeezenet1_1": 64, "convnext_tiny": 64, "vit_b_32_224": 224,
}  # fmt: skip
KINKED = nn.ReLU, nn.ReLU6, nn.HSwish, nn.HSigmoid, nn.MaxPool2d
pytestmark = pytest.mark.end_to_end


class Gradients(nn.Cell):
    def __init__(self, network):
        super().__init__()
        self.network = network
        self.gradients = mindspore.grad(self.loss, None, network.trainable_params())

    def loss(self, images, targets):
        return ops.cross_entropy(self.network(images), targets)

    def construct(self, images, targets):
        return self.gradients(images, targets)


@pytest.mark.parametrize(
    "arch", slow_but_for(SIZES, "resnet18", "shufflenet_v2_x0_5", "mobilenet_v3_small_100", "squeezenet1_1")
)
def test_conversion_changes_neither_outputs_nor_gradients(arch):
    mindspore.set_seed(1)
    stock = MindCv(arch=arch).build(classes=4).set_train(False)
    for _, cell in stock.cells_and_names():  # as in training, but with no dropout
        if isinstance(cell, nn.BatchNorm2d):
            cell.use_batch_statistics = True
    zoo_core.kernels.convert(converted := copy.deepcopy(stock))
    images = rng(arch).standard_normal((4, 3, SIZES[arch], SIZES[arch])).astype(np.float32)
    with eager():
        logits, expected = (zoo_core.Compiled(network)(images) for network in (converted, stock))
    assert np.abs(logits - expected).max() < 1e-4 * np.abs(expected).max()

    # An input within rounding of a kink may fall on its other side, and so have another gradient. Among a million
    # units a few always do, so the converted cells with a kink are given the very values that the stock ones got.
    seen = deque()
    for network, hook in (
        (stock, lambda cell, x: seen.append(x[0].asnumpy().copy())),
        (converted, lambda cell, x: (x[0] - ops.stop_gradient(x[0]) + Tensor(seen.popleft()),)),
    ):
        for _, cell in network.cells_and_names():
            if isinstance(cell, KINKED):
                cell.register_forward_pre_hook(hook)
    # The stock LayerNorm has a gradient only in a graph.
    with eager(not any(isinstance(cell, nn.LayerNorm) for _, cell in stock.cells_and_names())):
        targets = np.arange(4, dtype=np.int32)
        found = [zoo_core.Compiled(Gradients(network))(images, targets) for network in (stock, converted)]
    theirs, ours = (np.concatenate([gradient.ravel() for gradient in side]) for side in found)
    assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()


@pytest.mark.parametrize("arch", slow_but_for(SIZES, "resnet18"))
def test_it_trains_resumes_exactly_and_exports(arch, capsys):
    write_shapes(Path("shapes"))
    for file in list(Path("shapes").glob("*/*/*.png")):
        if int(file.stem) > 1:
            file.unlink()
    options = {"model.name": "mindcv", "model.arch": arch, "data.size": SIZES[arch], "optimizer.name": "momentum"}
    given = {"data": "shapes", "init_from": "scratch", "steps": 2, "batch_size": 2, "options": options}
    trained = zoo_core.train("image-classifier", out="whole", **given)
    said = capsys.readouterr().err
    assert "Converted these cells" in said and "cannot be replayed" not in said
    zoo_core.train("image-classifier", out="broken", stop_after=1, **given)
    zoo_core.train("image-classifier", out="broken", resume=True)
    assert_same_run("whole", "broken")
    model = zoo_core.load("whole")
    assert model.evaluate().metrics == pytest.approx(trained.metrics, 1e-4)
    for format in ("mindir", "onnx"):
        model.export(format, f"model.{format}")  # which compares the file's outputs with the network's
    shutil.rmtree(Path.cwd())  # the largest takes several GB


def test_a_checkpoint_of_mindcv_is_loaded_with_a_new_head(zoo):
    mindspore.save_checkpoint(MindCv(arch="shufflenet_v2_x0_5").build(classes=7), "theirs.ckpt")
    flags = "--set", "model.name=mindcv", "--set", "model.arch=shufflenet_v2_x0_5", "--init-from", "theirs.ckpt"
    done = zoo("train", "image-classifier", "--set", "data.size=32", *flags, "--dry-run")
    assert done.status == 0 and "The head is new: classifier.weight." in done.err


def test_an_unknown_architecture_gets_the_nearest_names(zoo):
    flags = "--set", "model.name=mindcv", "--set", "model.arch=resnet_18"
    assert zoo("train", "image-classifier", *flags).refused("resnet_18", "resnet18")
