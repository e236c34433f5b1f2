"""VGG16, MobileNetV2 and DeepFM against published counts and against their PyTorch twins."""

import json

import numpy as np
import pytest
from mindspore import Tensor
from safetensors.numpy import save_file

import zoo_core
from helpers import FIXTURES, parameter_count
from seeded import seeded_clicks, seeded_images, seeded_weights
from zoo_core import Compiled, load_weights
from zoo_models.deepfm.model import DeepFm
from zoo_models.mobilenet.model import MobileNetV2
from zoo_models.nn.losses import cross_entropies
from zoo_models.vgg.model import Vgg16

TWINS = json.loads((FIXTURES / "twins.json").read_text())


@pytest.mark.parametrize(
    ("model", "shapes", "count"),
    [
        (Vgg16(), {"classes": 10, "size": 224}, 134_305_738),
        (Vgg16(), {"classes": 10, "size": 32}, 33_642_442),
        (Vgg16(batch_norm=False), {"classes": 10, "size": 32}, 33_633_994),
        (Vgg16(batch_norm=False, conv_bias=True), {"classes": 10, "size": 32}, 33_638_218),
        (Vgg16(conv_bias=True), {"classes": 10, "size": 32}, 33_646_666),
        (MobileNetV2(), {"classes": 10, "size": 224}, 2_236_682),
        (MobileNetV2(), {"classes": 1000, "size": 224}, 3_504_872),
        (DeepFm(), {"fields": 39}, 18_867_222),
    ],
)
def test_parameter_counts_are_the_published_ones(model, shapes, count):
    assert parameter_count(model.build(**shapes)) == count


@pytest.mark.parametrize(
    ("twin", "recipe"),
    [("vgg16", "vgg16-cifar10"), ("vgg16_bn", "vgg16-cifar10"), ("mobilenet_v2", "mobilenetv2-cifar10")],
)
@pytest.mark.end_to_end
def test_imported_torchvision_weights_give_the_outputs_of_pytorch(twin, recipe):
    save_file(seeded_weights(TWINS[twin]["shapes"]), "twin.safetensors")
    zoo_core.import_model(recipe, "twin.safetensors", out="run")
    outputs = Compiled(zoo_core.load("run").network.set_train(False))(seeded_images(64))
    assert np.ptp(TWINS[twin]["outputs"], axis=0).max() > 1e-3, "the reference must depend on its input"
    np.testing.assert_allclose(outputs, TWINS[twin]["outputs"], atol=1e-4)


@pytest.mark.parametrize(("half", "tolerance"), [(False, 1e-5), (True, 1e-2)])
def test_deepfm_gives_the_outputs_of_pytorch(half, tolerance):
    network = DeepFm(vocab_size=50, embedding=8, tower=(16, 8), half_tower=half).build(fields=6)
    weights = seeded_weights(TWINS["deepfm"]["shapes"])
    load_weights(
        network, {name if "." in name else f"{name}.weight": array for name, array in weights.items()}, "the twin"
    )
    np.testing.assert_allclose(Compiled(network)(*seeded_clicks()), TWINS["deepfm"]["outputs"], atol=tolerance)


def test_label_smoothing_spreads_its_share_over_the_other_classes():
    probabilities = np.array([[0.7, 0.2, 0.1]], np.float32)
    loss = cross_entropies(Tensor(np.log(probabilities)), Tensor(np.array([1], np.int32)), 0.1)
    np.testing.assert_allclose(loss.asnumpy(), -np.log(probabilities) @ [0.05, 0.9, 0.05], rtol=1e-5)
