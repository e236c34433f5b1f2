"""Each optimizer and wrap-cell, compiled and as a kernel, against its formula in numpy."""

import platform

import numpy as np
import pytest
from mindspore import Parameter, Tensor, nn

from zoo_core import Batch, Compiled, StepHooks, WrapCell, stock_operators
from zoo_core.config import registry
from zoo_core.optim.optimizers import Adam
from zoo_core.training.step.step import TrainStep

SHAPES = {"matrix": (5, 7), "other": (3, 4), "bias": (7,)}
RATES = [0.1, 0.05, 0.2, 0.01]


@pytest.fixture(autouse=True, params=["kernel", "graph"])
def either_update(request):
    with stock_operators(["update"] if request.param == "graph" else []):
        yield


class Linear(nn.Cell):
    """Its gradients are whatever the batch says."""

    def __init__(self):
        super().__init__()
        for name, values in draw(0).items():
            setattr(self, name, Parameter(Tensor(values)))

    def construct(self, batch):
        total = (self.matrix * batch["matrix"]).sum() + (self.other * batch["other"]).sum()
        return {"loss": total + (self.bias * batch["bias"]).sum()}

    def term_weights(self, batch):
        return {"loss": 1}


def draw(seed, scale=1.0):
    generator = np.random.default_rng(seed)
    return {name: (scale * generator.normal(size=shape)).astype(np.float32) for name, shape in SHAPES.items()}


def make_step(optimizer="momentum", options=None, cells=None):
    network = Linear()
    built = {name: registry.find("wrap-cell", name).load()(**each) for name, each in (cells or {}).items()}
    return TrainStep(network, network, registry.find("optimizer", optimizer).load()(**options or {}), built)


def update(step, gradients, lr=1.0):
    return step([Batch(gradients, np.arange(1))], lr, 0)


def tensors(parameters):
    return {name: parameter.asnumpy().copy() for name, parameter in parameters.items()}


def moments(gradient, state, t, *, corrected):
    state["m"] = 0.8 * state.get("m", 0) + 0.2 * gradient
    state["v"] = 0.95 * state.get("v", 0) + 0.05 * gradient**2
    mean, square = (state["m"] / (1 - 0.8**t), state["v"] / (1 - 0.95**t)) if corrected else (state["m"], state["v"])
    return mean / (np.sqrt(square) + 0.01)


def adam(w, g, state, t, lr, decay):
    return w - lr * moments(g + decay * w, state, t, corrected=True)


def adamw(w, g, state, t, lr, decay):
    return w - lr * (moments(g, state, t, corrected=True) + decay * w)


def adam_weight_decay(w, g, state, t, lr, decay):
    return w - lr * (moments(g, state, t, corrected=False) + decay * w)


def lamb(w, g, state, t, lr, decay):
    step = moments(g, state, t, corrected=True) + decay * w
    return w - lr * np.linalg.norm(w) / np.linalg.norm(step) * step


def momentum(w, g, state, t, lr, decay):
    state["v"] = 0.7 * state.get("v", 0) + g + decay * w
    return w - lr * state["v"]


def nesterov(w, g, state, t, lr, decay):
    state["v"] = 0.7 * state.get("v", 0) + g + decay * w
    return w - lr * (g + decay * w + 0.7 * state["v"])


def adagrad(w, g, state, t, lr, decay):
    state["s"] = state.get("s", 1.0) + (g + decay * w) ** 2
    return w - lr * (g + decay * w) / np.sqrt(state["s"])


BETAS = {"beta1": 0.8, "beta2": 0.95, "eps": 0.01}
FORMULAS = [
    ("adam", BETAS, adam),
    ("adamw", BETAS, adamw),
    ("adamw", BETAS | {"decay_all": True}, adamw),
    ("adam-weight-decay", BETAS, adam_weight_decay),
    ("lamb", BETAS, lamb),
    ("momentum", {"momentum": 0.7}, momentum),
    ("momentum", {"momentum": 0.7, "nesterov": True}, nesterov),
    ("adagrad", {"accumulator": 1.0}, adagrad),
]


@pytest.mark.parametrize(("name", "options", "formula"), FORMULAS)
def test_an_optimizer_follows_its_formula(name, options, formula):
    step = make_step(name, options | {"weight_decay": 0.3})
    expected = {path: values.astype(np.float64) for path, values in draw(0).items()}
    states = {path: {} for path in expected}
    for t, lr in enumerate(RATES, 1):
        update(step, draw(t), lr)
        for path, gradient in draw(t).items():
            decay = 0.3 if path != "bias" or options.get("decay_all") else 0.0
            expected[path] = formula(expected[path], gradient, states[path], t, lr, decay)
            np.testing.assert_allclose(step.weights[path].asnumpy(), expected[path], atol=2e-6, rtol=1e-5)


def test_every_built_in_optimizer_has_a_formula():
    assert {entry.name for entry in registry.entries("optimizer") if entry.package == "mindzoo"} == {
        f[0] for f in FORMULAS
    }


def test_lamb_moves_a_tensor_of_zeros_and_survives_a_zero_gradient():
    step = make_step("lamb")
    step.weights["bias"].set_data(Tensor(np.zeros(7, np.float32)))
    update(step, draw(1) | {"other": np.zeros((3, 4), np.float32)}, 0.1)
    np.testing.assert_allclose(step.weights["bias"].asnumpy(), -0.1 * np.sign(draw(1)["bias"]), atol=1e-4)
    np.testing.assert_array_equal(step.weights["other"].asnumpy(), draw(0)["other"])


def per_tensor(gradients):
    return {name: g * 3 / max(np.linalg.norm(g), 3) for name, g in gradients.items()}


def global_norm(gradients):
    norm = np.linalg.norm(np.concatenate([g.ravel() for g in gradients.values()]))
    return {name: g * 3 / max(norm, 3) for name, g in gradients.items()}


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("cells", "formula"),
    [
        ({"clip-per-tensor": {"limit": 3}}, per_tensor),
        ({"clip-global-norm": {"limit": 3}}, global_norm),
        ({"clip-value": {"limit": 0.5}}, lambda gradients: {n: g.clip(-0.5, 0.5) for n, g in gradients.items()}),
        ({"fixed-loss-scale": {}}, dict),
        ({"clip-global-norm": {"limit": 3}, "dynamic-loss-scale": {}}, global_norm),  # unscaled before it is clipped
    ],
)
def test_a_wrap_cell_gives_the_optimizer_these_gradients(cells, formula):
    step = make_step(options={"momentum": 0.0}, cells=cells)
    for gradients in (draw(1), draw(2, scale=0.01)):
        before = tensors(step.weights)
        assert update(step, gradients).loss == pytest.approx(
            sum((before[n] * g).sum() for n, g in gradients.items()), abs=1e-5
        )
        for name, expected in formula(gradients).items():
            np.testing.assert_allclose(before[name] - step.weights[name].asnumpy(), expected, atol=1e-6)


def test_a_dynamic_scale_skips_an_overflow_shrinks_and_grows_again():
    step = make_step("adam", cells={"dynamic-loss-scale": {"start": 2.0**20, "window": 2}})
    scales = []
    for gradients, overflows in [
        (draw(1), False),
        (draw(2, 1e34), True),
        (draw(3), False),
        (draw(4), False),
        (draw(5), False),
    ]:
        before = tensors(step.weights | {n: p for n, p in step.state.items() if n.startswith("optimizer")})
        made = update(step, gradients, 0.1)
        after = tensors(step.weights | step.state)
        assert made.applied != overflows
        assert all(np.array_equal(before[name], after[name]) for name in before) == overflows
        scales.append(np.log2(made.reports["loss_scale"]))
    assert scales == [20, 20, 19, 19, 20]


def test_an_overflow_that_persists_at_scale_one_is_an_error():
    step = make_step(cells={"dynamic-loss-scale": {"start": 4.0}})
    broken = draw(1) | {"bias": np.full(7, np.nan, np.float32)}
    assert [update(step, broken).applied for _ in range(2)] == [False, False]
    with pytest.raises(FloatingPointError, match="scale of 1"):
        update(step, broken)


def test_an_overflow_in_one_micro_batch_drops_the_whole_update():
    step = make_step(cells={"dynamic-loss-scale": {}})
    assert not step([Batch(draw(1), np.arange(1)), Batch(draw(2, 1e36), np.arange(1))], 0.1, 0).applied
    np.testing.assert_array_equal(step.weights["matrix"].asnumpy(), draw(0)["matrix"])


def test_a_wrap_cell_can_supply_the_weights_that_are_evaluated_and_saved():
    from zoo_core.training.state import snapshot

    class Doubling(StepHooks):
        def evaluation_weights(self, weights):
            return weights[0] * 2, weights[1], weights[2]

    class Doubled(WrapCell):
        def build(self, weights):
            return Doubling()

    class Reader(nn.Cell):
        def construct(self):
            return network.matrix + 0

    network = Linear()
    read = Compiled(Reader())
    step = TrainStep(network, network, registry.find("optimizer", "adam").load()(), {"doubled": Doubled()})
    with step.evaluating():
        np.testing.assert_array_equal(read(), 2 * draw(0)["matrix"])
    np.testing.assert_array_equal(read(), draw(0)["matrix"])
    files = snapshot(step, [])
    np.testing.assert_array_equal(files["weights.safetensors"]["matrix"], 2 * draw(0)["matrix"])
    np.testing.assert_array_equal(files["state.safetensors"]["trained/matrix"], draw(0)["matrix"])


@pytest.mark.skipif((platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"), reason="only there is it set")
def test_a_subnormal_moment_is_flushed_whichever_thread_runs_the_kernel():
    class Flat(nn.Cell):
        def __init__(self):
            super().__init__()
            self.w = Parameter(Tensor(np.ones(4, np.float32)))

        def construct(self, batch):
            return {"flat": (self.w * batch["zero"]).sum()}

        def term_weights(self, batch):
            return {"flat": 1}

    network = Flat()
    step = TrainStep(network, network, Adam(), {})
    step.state["optimizer/mean/w"].set_data(Tensor(np.full(4, 1e-40, np.float32)))
    step([Batch({"zero": np.float32(0)}, np.arange(1))], 0.1, 0)
    assert not step.state["optimizer/mean/w"].asnumpy().view(np.uint32).any()
    assert np.float32(1e-38) / 10 > 0  # and the program's own arithmetic is left as it was
