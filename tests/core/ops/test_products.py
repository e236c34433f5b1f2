"""Matrix products in bfloat16, int8 and two bits against numpy, built for this machine and for ones that have less.

benchmarks/sanitize.py runs those for this machine under AddressSanitizer.
"""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.linalg import hadamard

from zoo_core.executor.weights import Replaced
from zoo_core.ops import building, library, precision
from zoo_core.ops.prepacked import PrepackedWeight
from zoo_ternarybert.packing import TernaryFormat, TernaryWeight

BUILDS = {  # the flags of each, and what the CPU needs to run it
    "this_machine": ("", ""),
    "portable": ("-DLANES=4", ""),
    "avx2": ("-mavx2 -mfma", "avx2"),
    "avx512_without_vnni": ("-mavx512f -mavx512bw", "avx512bw"),
}
few = settings(max_examples=15)
rows, sizes = st.integers(1, 40), st.integers(1, 140)


@pytest.fixture(scope="module", params=BUILDS, autouse=True)
def build(request, tmp_path_factory):
    flags, needs = BUILDS[request.param]
    if needs and not re.search(rf"\b{needs}\b", Path("/proc/cpuinfo").read_text()):
        pytest.skip(f"this CPU cannot run {needs}")
    assert library.fused("dense") and library.fused("rounding")
    with pytest.MonkeyPatch.context() as patch:
        if flags:
            sources = [building._HEADERS / f"{name}.c" for name in ("threads", "product", "prepacked", "calls")]
            sources += [building._HEADERS / "int8_weights.c", building._LAYERS / "dense.c", f"-I{building._HEADERS}"]
            sources += [c for c in library.GROUPS["rounding"] if c.name == "product.c"]
            file = tmp_path_factory.mktemp("build") / "products.so"
            shared = ["-O1", "-fno-strict-aliasing", "-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic"]
            subprocess.run([*building._compiler(), *shared, *flags.split(), *sources, "-lm", "-o", file], check=True)
            built = ctypes.CDLL(str(file))
            patch.setattr(library, "_loaded", lambda group: built)
        precision.products.cache_clear()
        yield
    precision.products.cache_clear()


def test_int8_uses_the_instructions_that_the_cpu_has(request):
    has_them = bool(re.search(r"\b(avx2|asimddp)\b", Path("/proc/cpuinfo").read_text()))
    assert precision.products().int8 == (has_them and request.node.callspec.id != "portable")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def to_bfloat16(values):
    """Eight significant bits, ties to even."""
    fraction, exponent = np.frexp(values.astype(np.float64))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


def int8_steps(values, highest):
    low, high = np.minimum(values.min(1, keepdims=True), 0), np.maximum(values.max(1, keepdims=True), 0)
    return low.astype(np.float64), np.maximum((high - low).astype(np.float64) / highest, 1e-30)


def to_int8_by_row(values, highest=255):
    low, step = int8_steps(values, highest)
    return np.minimum(np.rint(values / step), np.rint(low / step) + highest) * step


def without_ties(values, highest=255):
    """A value half-way between two codes may be rounded to either."""
    step = int8_steps(values, highest)[1]
    return np.float32(values + 0.01 * step * (abs(values / step % 1 - 0.5) < 1e-3))


ROTATION = hadamard(8).reshape(64, 1) * hadamard(64) / 8


def rotated(values, matrix=ROTATION):
    blocks = np.pad(values, ((0, 0), (0, -values.shape[1] % 64))).reshape(len(values), -1, 64)
    return (blocks @ matrix).reshape(len(values), -1)


def product(x, weight, *bias):
    return weight.product(x, *bias).asnumpy()


def at_two_bits(weight):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("zoo_core.kernels.has_precision", lambda precision: True)  # for the portable build too
        packed = TernaryFormat().unpack(TernaryFormat().pack({"w": weight}), None)["w"]
    assert isinstance(packed, TernaryWeight)
    return packed


def assert_near(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * max(np.abs(expected).max(), 1))


@few
@given(rows, sizes, sizes)
@example(301, 1000, 200)
def test_a_packed_float32_weight_gives_the_bits_of_a_plain_one(count, inputs, outputs):
    x, weight, bias = normal(count, inputs), normal(outputs, inputs) / 3, normal(outputs)
    plain = np.empty((count, outputs), np.float32)
    library.call("dense_with_bias", x, weight, bias, plain)
    packed = PrepackedWeight(weight, "float32")
    np.testing.assert_array_equal(product(x, packed, bias), plain)
    assert_near(product(x, packed), x.astype(np.float64) @ weight.T)
    np.testing.assert_array_equal(packed.asnumpy(), weight)


@few
@given(rows, sizes, sizes)
@example(801, 1001, 197)
def test_bfloat16_rounds_both_sides_and_sums_in_float32(count, inputs, outputs):
    x, weight, dy = normal(count, inputs), normal(outputs, inputs) / 3, normal(count, outputs) * 3
    expected = to_bfloat16(x) @ to_bfloat16(weight).T
    assert_near(product(x, PrepackedWeight(weight, "bfloat16")), expected)
    np.testing.assert_array_equal(PrepackedWeight(weight, "bfloat16").asnumpy(), to_bfloat16(weight))
    y, dx, dweight = np.empty_like(dy), np.empty_like(x), np.empty_like(weight)
    with precision.products_in("bfloat16"):
        library.call("dense", x, weight, y)
        library.call("dense_to_input", dy, weight, dx)
        library.call("dense_to_weight", dy, x, dweight)
    assert_near(y, expected)
    assert_near(dx, to_bfloat16(dy) @ to_bfloat16(weight))
    assert_near(dweight, to_bfloat16(dy).T @ to_bfloat16(x))
    library.call("dense", x, weight, y)
    assert_near(y, x.astype(np.float64) @ weight.T)


@few
@given(rows, st.integers(1, 3), sizes, st.sampled_from([-9, 0, 1, 9]))
@example(301, 48, 130, 1)
def test_int8_rotates_both_sides_and_scales_each_token_and_each_output(count, blocks, outputs, shift):
    highest, inputs = precision.products().highest_code, 64 * blocks
    x = without_ties((normal(count, inputs) + shift) * np.logspace(-3, 0, count)[:, None], highest)
    weight, bias = normal(outputs, inputs) * normal(outputs, 1), normal(outputs)
    packed, finest = PrepackedWeight(weight, "int8"), np.abs(rotated(weight)).max(1, keepdims=True) / 127
    held = rotated(packed.asnumpy())
    # Without VNNI, four weights share a sum of 16 bits, and so may need a coarser scale.
    assert (abs(held - rotated(weight)) <= finest * (0.501 if highest == 255 else 1.42)).all()
    if highest == 255:
        np.testing.assert_allclose(held / finest, np.rint(held / finest), rtol=0, atol=1e-3)
    y = product(np.float32(rotated(x, ROTATION.T)), packed, bias)
    assert_near(y, to_int8_by_row(x, highest) @ held.T + bias)


@pytest.mark.parametrize("kind", ["float32", "bfloat16", "int8"])
@few
@given(st.integers(2, 14), sizes, sizes)
@example(3, 801, 1001)
def test_a_lone_row_gets_the_bits_that_it_gets_in_a_batch(kind, count, inputs, outputs):
    x, weight, bias = normal(count, inputs), normal(outputs, inputs) / 3, normal(outputs)
    packed, chosen = PrepackedWeight(weight, kind), np.arange(count) * 7 % outputs
    y = product(x, packed, bias)
    np.testing.assert_array_equal(y[-1:], product(x[-1:], packed, bias))
    np.testing.assert_allclose(y, x @ weight.T + bias, atol=0.05 * np.sqrt(inputs))
    np.testing.assert_allclose(packed.rows(chosen), weight[chosen], atol=0.06)


def test_a_huge_activation_costs_the_others_little_in_int8():
    x, weight = normal(20, 576), normal(90, 576)
    x[:, 5], weight[:, 5] = 100, 0
    exact = x @ weight.T
    error, unrotated = (
        np.std(y - exact) for y in (product(x, PrepackedWeight(weight, "int8")), to_int8_by_row(x) @ weight.T)
    )
    assert error < unrotated * 0.6


def test_int8_does_not_saturate_at_the_ends_of_both_ranges():
    ternary = np.float32([[1] * 4096, [-1] * 4096])
    large = np.random.default_rng(0).uniform(0.9, 1, (50, 4096)).astype(np.float32) * np.sign(normal(50, 1))
    x = np.float32([[1] * 4096, [-1] * 4096, [0] * 4096, *(normal(3, 4096) > 0)])
    assert_near(product(x, at_two_bits(ternary)), x.astype(np.float64) @ ternary.T)
    for weight in (ternary, large, normal(50, 4096)):  # these are what the rotation gives
        packed = PrepackedWeight(np.float32(rotated(weight, ROTATION.T)), "int8")
        assert_near(product(np.float32(rotated(x, ROTATION.T)), packed), x @ rotated(packed.asnumpy()).T)


@few
@given(rows, st.integers(0, 9), sizes, sizes)
def test_rows_that_repeat_at_the_end_get_the_result_of_the_first_of_them(count, repeats, inputs, outputs):
    x, weight = normal(count, inputs)[np.minimum(np.arange(count + repeats), count - 1)], normal(outputs, inputs) / 3
    y = np.full((len(x), outputs), np.nan, np.float32)
    library.call("dense", x, weight, y)
    assert_near(y, x.astype(np.float64) @ weight.T)


@pytest.mark.parametrize("kind", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("broken", [np.nan, np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_row_alone(kind, broken):
    x = normal(3, 40)
    x[1, 17] = broken
    finite = np.isfinite(product(x, PrepackedWeight(normal(5, 40), kind)))
    assert finite[0].all() and finite[2].all() and not finite[1].any()


@few
@given(rows, sizes, sizes, st.booleans())
@example(150, 770, 200, True)
def test_ternary_weights_are_multiplied_and_looked_up_at_two_bits(count, inputs, outputs, by_row):
    x, scales = without_ties(normal(count, inputs)), np.abs(normal(outputs if by_row else 1, 1))
    weight = np.sign(np.rint(normal(outputs, inputs))) * scales
    packed, chosen = at_two_bits(weight), np.arange(count) * 7 % outputs
    assert_near(product(x, packed), to_int8_by_row(x) @ weight.T)
    np.testing.assert_array_equal(packed.rows(chosen), weight[chosen])
    with pytest.raises(IndexError):
        Replaced(packed).look_up(np.array([outputs]))
