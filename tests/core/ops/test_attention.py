"""`kernels.attend` and its fallback against the formula in numpy, with gradients that are worked out by hand."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

import mindspore
import numpy as np
import onnxruntime
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mindspore import Tensor, nn, ops
from scipy.special import softmax

from zoo_core import Dropout, Graph, kernels, stock_operators
from zoo_core.config.settings import ExportOptions
from zoo_core.export.graphs import write_graph
from zoo_core.ops.layers.dropout import DropoutKey

small, lengths = st.integers(1, 3), st.integers(1, 21)
bias_axes = st.none() | st.tuples(st.booleans(), st.booleans(), st.booleans())


def formula(q, k, v, bias, seen, scale, kept, dy):
    """Returns the result, and the gradients of the queries, keys, values and scores."""
    sharing = q.shape[2] // k.shape[2]
    keys, values = (np.repeat(each, sharing, 2).astype(np.float64) for each in (k, v))
    scores = np.einsum("rqhd,rkhd->rhqk", q, keys) * scale + bias
    weights = softmax(np.where(seen, scores, -1e30), -1) * seen
    dweights = np.einsum("rqhd,rkhd->rhqk", dy, values) * kept
    dscores = weights * (dweights - (dweights * weights).sum(-1, keepdims=True))
    dk, dv = np.einsum("rhqk,rqhd->rkhd", dscores, q) * scale, np.einsum("rhqk,rqhd->rkhd", weights * kept, dy)
    dk, dv = (each.reshape(*k.shape[:3], sharing, -1).sum(3) for each in (dk, dv))
    dq = np.einsum("rhqk,rkhd->rqhd", dscores, keys) * scale
    return np.einsum("rhqk,rkhd->rqhd", weights * kept, values), dq, dk, dv, dscores


def random_mask(rng, rows, queries, keys, columns):
    """Returns a mask in which each query sees at least the key that it was copied from, and who sees whom."""
    key_side = rng.integers(3, size=(rows, keys, 3))
    source = rng.integers(keys, size=(rows, queries, 1))
    query_side = np.take_along_axis(key_side, source, 1)
    query_side[..., 2] = query_side[..., 1] - 1
    asks, has = query_side[:, None, :, None], key_side[:, None, None]
    seen = (asks[..., 0] == has[..., 0]) & (asks[..., 0] > 0) & (has[..., 1] <= asks[..., 1])
    seen &= (has[..., 1] >= asks[..., 2]) | (columns == 2)
    return Tensor(np.concatenate([query_side, key_side], 1)[..., :columns].astype(np.int32)), seen


@pytest.mark.parametrize("stock", [False, True])
@settings(max_examples=10)
@given(small, lengths, lengths, small, small, lengths, st.sampled_from([0, 2, 3]), bias_axes, st.booleans())
@example(20, 5, 9, 2, 3, 8, 0, (False, True, True), True)  # enough rows that one task has all heads
@example(2, 5, 17, 2, 2, 4, 0, (True, False, False), False)
@example(2, 9, 9, 1, 2, 4, 3, (True, True, True), True)
def test_it_gives_the_formula(stock, rows, queries, keys, groups, sharing, depth, columns, axes, unusual):
    rng, heads = np.random.default_rng([rows, queries, keys]), groups * sharing
    q, dy = rng.standard_normal((2, rows, queries, heads, depth), np.float32)
    k, v = rng.standard_normal((2, rows, keys, groups, depth), np.float32)
    mask, seen = random_mask(rng, rows, queries, keys, columns) if columns else (None, np.True_)
    bias = np.zeros((1, 1, 1, keys), np.float32)
    if axes:
        bias = rng.standard_normal((*np.where(axes, (rows, heads, queries), 1), keys), np.float32)
        if not columns:
            bias[..., 1:][bias[..., 1:] < -0.5] = -np.inf
    scale, dropout = 0.7 if unusual else None, Dropout(0.3 * unusual).set_train()
    DropoutKey(dropout).set(7)
    kept = dropout(Tensor(np.ones((rows, heads, queries, keys), np.float32))).asnumpy()

    def objective(q, k, v, bias):
        mixed = kernels.attend(q, k, v, mask, kernels.dropout_mask(dropout), bias if axes else None, scale)
        return (mixed * Tensor(dy)).sum(), mixed

    with stock_operators() if stock else nullcontext():
        differentiate = mindspore.value_and_grad(objective, (0, 1, 2, 3), has_aux=True)
        (_, mixed), gradients = differentiate(*map(Tensor, (q, k, v, bias)))
    *expected, dscores = formula(q, k, v, bias, seen, scale or depth**-0.5, kept, dy)
    spread = tuple(axis for axis in range(3) if bias.shape[axis] == 1)
    expected.append(dscores.sum(spread, keepdims=True) * bool(axes))
    for found, wanted in zip((mixed, *gradients), expected, strict=True):
        np.testing.assert_allclose(found.asnumpy(), wanted, atol=2e-4)


@pytest.mark.parametrize("stock", [False, True])
def test_scores_with_shared_keys(stock):
    rng = np.random.default_rng(0)
    q, k = rng.standard_normal((2, 5, 4, 3), np.float32), rng.standard_normal((2, 7, 2, 3), np.float32)
    ids, dy = rng.integers(3, size=(2, 12), dtype=np.int32), rng.standard_normal((2, 4, 5, 7), np.float32)
    mask, factors = Tensor(np.stack([ids, 0 * ids], 2)), (ids[:, :5, None] == ids[:, None, 5:]) * (ids[:, :5, None] > 0)
    factors, keys = 0.7 * factors[:, None], np.repeat(k, 2, 2)
    with stock_operators() if stock else nullcontext():
        scores = kernels.attention_scores(Tensor(q), Tensor(k), mask, 0.7)
        gradient = mindspore.grad(lambda q, k: (kernels.attention_scores(q, k, mask, 0.7) * Tensor(dy)).sum(), (0, 1))
        dq, dk = gradient(Tensor(q), Tensor(k))
    np.testing.assert_allclose(scores.asnumpy(), np.einsum("rqhd,rkhd->rhqk", q, keys) * factors, atol=1e-5)
    np.testing.assert_allclose(dq.asnumpy(), np.einsum("rhqk,rkhd->rqhd", dy * factors, keys), atol=1e-5)
    by_head = np.einsum("rhqk,rqhd->rkhd", dy * factors, q)
    np.testing.assert_allclose(dk.asnumpy(), by_head.reshape(2, 7, 2, 2, 3).sum(3), atol=1e-5)


@pytest.mark.parametrize(
    ("groups", "mask", "bias", "scale", "message"),
    [
        (3, None, None, None, "4 heads of queries cannot share 3"),
        (2, (2, 11, 2), None, None, "mask of the shape"),
        (2, (1, 12, 2), None, None, "mask of the shape"),
        (2, None, (2, 2, 5, 7), None, "bias of the shape"),
        (2, None, (5, 7), None, "takes tensors like"),
        (2, None, None, 0.0, "above 0"),
    ],
)
def test_what_does_not_fit_is_refused(groups, mask, bias, scale, message):
    q, k = (Tensor(np.ones(shape, np.float32)) for shape in ((2, 5, 4, 3), (2, 7, groups, 3)))
    mask, bias = mask and Tensor(np.ones(mask, np.int32)), bias and Tensor(np.ones(bias, np.float32))
    with pytest.raises(ValueError, match=message):
        kernels.attend(q, k, k, mask, kernels.dropout_mask(None), bias, scale)


@pytest.mark.end_to_end
def test_a_packed_mask_exports_with_a_free_length(capsys):
    class Attends(nn.Cell):
        def construct(self, x, side):
            return kernels.attend(x, x[:, :, :2], x[:, :, 2:], ops.concat((side, side), 1), kernels.dropout_mask(None))

    def inputs(size, rng, length):
        x = rng.standard_normal((size, length, 4, 3), np.float32)
        return {"x": x, "side": rng.integers(3, size=(size, length, 2), dtype=np.int32)}

    free = {"x": (1,), "side": (1,)}
    graphs = [Graph(cell=Attends(), example=partial(inputs, length=n), outputs=("y",), free_axes=free) for n in (5, 7)]
    write_graph(*graphs, ExportOptions(format="onnx"), Path("model.onnx").absolute())
    assert capsys.readouterr().err == ""  # a fixed axis would have been reported
    given = inputs(3, np.random.default_rng(0), 11)
    found = onnxruntime.InferenceSession("model.onnx").run(None, given)[0]
    np.testing.assert_allclose(found, Attends()(*map(Tensor, given.values())).asnumpy(), atol=1e-5)
