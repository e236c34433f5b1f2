"""A cell under the executor gives what it gives in plain MindSpore, whatever it does."""

import copy

import mindspore
import numpy as np
import pytest
from mindspore import Parameter, Tensor, float32, int32, mint, nn, ops

from zoo_core import Compiled, kernels, stock_operators
from zoo_core.executor import executor as executing
from zoo_core.executor.weights import PrepackedWeights
from zoo_core.runtime.compiled import eager
from zoo_models.nn.layers import Dense, Embedding, Gelu, LayerNorm, linear

ROWS = (3, 3, 5, 3, 7, 1, 4, 5, 5)


class Network(nn.Cell):
    def __init__(self, ending, width=20):
        super().__init__()
        self.body = nn.SequentialCell(Dense(8, width), Gelu(), Dense(width, 8), LayerNorm(8, 1e-5))
        self.calls, self.ending = Parameter(Tensor(0, float32), requires_grad=False), ending
        self.runs = np.zeros((), int)  # a change inside an array is none of an attribute

    def construct(self, x):
        self.runs += 1
        return self.ending(self, x, self.body(x))


def run_both_ways(network, inputs, between=lambda network, number: None):
    """Compares the two, and returns the executor."""
    twin, expected = copy.deepcopy(network.set_train(False)), []
    with eager(), stock_operators():
        for number, x in enumerate(inputs):
            between(twin, number)
            expected.append(Compiled(twin)(x))
    executor = executing.Executor(PrepackedWeights(network, "float32"))
    for number, (x, wanted) in enumerate(zip(inputs, expected, strict=True)):
        with executor.active():
            between(network, number)
            assert_alike(Compiled(network)(x), wanted)
    return executor


def assert_alike(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(wanted, np.ndarray):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(found, wanted, 2e-4, 2e-4)
    elif isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        assert_alike(tuple(found.values()), tuple(wanted.values()))
    elif isinstance(wanted, tuple):
        for pair in zip(found, wanted, strict=True):
            assert_alike(*pair)
    else:
        assert found == wanted


def some_inputs(rows=ROWS):
    rng = np.random.default_rng(0)
    return [np.rint(2 * rng.standard_normal((count, 8), np.float32)) for count in rows]


def ints(x):
    return x.astype(int32)


def weight_of(cell):
    return cell.body[0].weight


FOR_ANY_SIZES = {
    "arithmetic": lambda cell, x, y: (
        (2 - x) * y + ops.add(x, y) * 0.1, -x / 3, 2 / (abs(x) + 1), x**2, ops.div(y, x + 0.5), ops.AddN()([x, y, x]),
        ops.rsqrt(ops.exp(y)), ops.log(ops.sqrt(ops.square(x) + 1)), ops.sin(y) * ops.cos(y), ops.floor(y),
        ops.ceil(y), ops.maximum(x, y), ops.minimum(x, 1.0), x.clamp(0, 1), x.clamp(min=0),
        ops.bias_add(y, cell.body[3].weight),
    ),
    "mixed types": lambda cell, x, y: (
        ints(x) + 1, ints(x) * 2, ints(x) * y, ints(x) + 0.5, ints(x) / 2, (x > 0) * y, y * (x == 0), 1 - ints(x),
        ints(x) + x.long(), (x > 0).float(), x.bool(), ints(x) > 0.5, x.half() * 2, x.half() + x, ints(x) // 2,
        ints(x).sum(1), (x > 0).sum(1), ops.ReduceSum()(ints(x), 1), ints(x) == 1, (x > 0) * 2,
        abs(x).to(mindspore.uint8) + 1, ints(x).clamp(-1, 1), ints(x).clamp(min=0),
    ),
    "choices": lambda cell, x, y: (
        ops.where((x > 0) & (y <= 1), x, y), ops.where(~(x != 1) | (y >= 0), x, 0.0), y.masked_fill(x < 0, -1e9),
    ),
    "reductions": lambda cell, x, y: (
        y.sum(0), y.mean(1, True), ops.mean(y, 0), y.mean(axis=(0, 1)), y.max(1), y.min(axis=1), y / y.max(), y.amax(1),
        y.argmax(1), ops.Argmax(1)(y), ops.max(y, 1, True), ops.ReduceSum(True)(y, (0,)), y.prod(1), (x > 0).any(1),
        mint.max(y, 1), ops.ReduceMin()(y, 1), ops.ReduceAll()(x > -3, 1),
    ),
    "movement": lambda cell, x, y: (
        ops.stack((x, y), 1).reshape(-1, 4)[::2, None, 1:], ops.cat([x, y], 1), ops.Concat(0)([x, y]), y.T, y[:, -1],
        y[..., ::-1], y.swapaxes(0, 1).reshape(-1), mint.transpose(y, 0, 1), y.unsqueeze(1).squeeze(1),
        ops.flip(y, (1,)),
        ops.tile(y, (1, 2)), ops.Split(1, 2)(y), ops.Unstack(1)(y), ops.stop_gradient(y), ops.zeros_like(y), Tensor(y),
        ops.Slice()(y, (0, 2), (-1, 3)), ops.StridedSlice(1, 1, 0, 0, 2)(y, (0, 2), (0, 3), (1, 1)),
        ops.Flatten()(y[:, None]), ops.BroadcastTo((2, -1, 8))(y[None]), mint.split(y, 3, 1), mint.chunk(y, 3, 1),
    ),
    "indices": lambda cell, x, y: (
        ops.gather(y, Tensor([2, 0]), 1), y[:, [1, 5]], weight_of(cell)[ints(abs(x))], y[:, Tensor([3, 3])],
        y[ints(x[:, 0] * 0)], ops.gather(weight_of(cell), ints(abs(x)), 0),
        ops.gather_elements(y, 1, ints(x > 0)[:, :3]), ops.gather_elements(y, 0, ints(x * 0)[:2, :5]),
    ),
    "products": lambda cell, x, y: (
        y @ y.T, ops.matmul(y, cell.body[2].weight), ops.MatMul(transpose_a=True)(x, y), y @ weight_of(cell).T,
        ops.BatchMatMul(False, True)(x.reshape(-1, 2, 4), y.reshape(-1, 2, 4)), ops.matmul(y[None, None], x.T[None]),
        ops.dense(x, weight_of(cell), cell.body[0].bias), ops.matmul(y.reshape(-1, 1, 2, 4), x[:1].reshape(2, 4, 1)),
        y @ x[0],
    ),
    "several outputs": lambda cell, x, y: {"both": (y, None), "input": x, "again": x, "fixed": ops.ones(2), "n": 3},
    "constants": lambda cell, x, y: y * ops.arange(y.shape[1]) + ops.ones(8) * ops.eye(8)[0] * weight_of(cell).sum(0),
    "operators that zoo does not know": lambda cell, x, y: (
        ops.cumsum(y, 0), ops.topk(y, 2), ops.erf(y), ops.L2Normalize(1)(y), ops.sort(y, 1),
        ops.log_softmax(y, 0), y.std(1),
    ),
    "sums in place": lambda cell, x, y: y.__iadd__(x),
    "a test of the type": lambda cell, x, y: y if isinstance(y, Tensor) and y.ndim == 2 and y.shape[1] == 8 else y[:1],
}  # fmt: skip
FOR_EACH_SIZE = {
    "a branch on a size": lambda cell, x, y: y if x.shape[0] < 6 else -y,
    "a branch on a later size": lambda cell, x, y: y if len(y[::2]) < 4 else -y,
    "a size as a number": lambda cell, x, y: y / y.size + y.numel(),
    "a shape that is passed on": lambda cell, x, y: ops.zeros(x.shape) + y.reshape(-1).reshape(x.shape),
    "half of a size": lambda cell, x, y: y[::2].flatten(),
    "a mask": lambda cell, x, y: Tensor(np.tril(np.ones((x.shape[0],) * 2, np.float32))) @ y,
    "a loop": lambda cell, x, y: ops.stack([row * number for number, row in enumerate(y)]),
    "sizes that values decide": lambda cell, x, y: (y[x > 0], ops.nonzero(x), ops.masked_select(y, x < 0)),
}


def in_place(cell, x, y):
    y.T[1][0] = 5
    return y


def at_chosen_places(cell, x, y):
    y[x > 1], y[:, [0, 3]] = 0, x[:, :2]
    y[Tensor([0, 2])] = x[0]
    return y


def counting(cell, x, y):
    ops.assign_add(cell.calls, Tensor(1, float32))
    return y + cell.calls


def counting_in_python(cell, x, y):
    cell.count = getattr(cell, "count", 0) + 1
    return y * cell.count


def with_last_mask(cell, x, y):
    before, cell.mask = getattr(cell, "mask", 0), (x[:1] > 0).float()
    return y * cell.mask + before


def in_a_list(cell, x, y, kept=[]):  # noqa: B006
    kept[:] = [y]
    return y


def changing_a_weight(cell, x, y):
    ops.assign(weight_of(cell), weight_of(cell) * 2)
    return y


@mindspore.jit
def largest(x):
    return x.max()


IN_PYTHON = {
    "values in Python": [
        lambda cell, x, y: y if x[0, 0] > 0 else -y,
        lambda cell, x, y: Tensor(np.asarray(y) * 2),
        lambda cell, x, y: y * x[0].tolist()[0],
    ],
    "a single integer": [lambda cell, x, y: ops.tile(y, (1, ints(abs(x)).max() + 1))],
    "writes into a tensor": [in_place, at_chosen_places, counting, changing_a_weight],
    "changes the attribute Network.count": [counting_in_python],
    "changes the attribute Network.mask": [with_last_mask],
    "keeps a tensor": [in_a_list],
    "compiled graph": [lambda cell, x, y: y * largest(x)],
}


@pytest.mark.parametrize("name", FOR_ANY_SIZES)
def test_a_program_takes_the_place_of_a_network_for_sizes_that_it_has_not_seen(name):
    network = Network(FOR_ANY_SIZES[name])
    executor = run_both_ways(network, some_inputs((3, 5, 3, 7, 4)))
    assert (executor.obstacles, network.runs) == ([], 2)
    assert name in ("operators that zoo does not know", "mixed types", "products") or not executor.stock_operators


@pytest.mark.parametrize("name", FOR_EACH_SIZE)
def test_a_network_that_looks_at_a_size_gets_a_program_for_each(name):
    network = Network(FOR_EACH_SIZE[name])
    assert run_both_ways(network, some_inputs((3, 4, 3, 4, 7, 1, 3, 3, 4))).obstacles == []
    assert network.runs < 9


@pytest.mark.parametrize(("reason", "ending"), [(key, each) for key, some in IN_PYTHON.items() for each in some])
def test_a_network_that_steps_cannot_stand_in_for_runs_whole(reason, ending):
    network = Network(ending, width=4096 if ending is changing_a_weight else 20)
    (obstacle,) = run_both_ways(network, some_inputs((3,) * 6)).obstacles
    assert reason in obstacle.what and network.runs >= 6


def test_what_is_slow_is_named_with_its_line():
    (slow,) = run_both_ways(Network(lambda cell, x, y: ops.cumsum(y, 0)), some_inputs((3,))).stock_operators
    assert slow.what == "CumSum" and __file__ in slow.where and "ops.cumsum(y, 0)" in slow.where


def test_so_is_the_read_of_a_size_that_varies():
    (line,) = run_both_ways(Network(FOR_EACH_SIZE["a branch on a size"]), some_inputs((3, 4))).reads_of_sizes
    assert "x.shape[0] < 6" in line


def test_a_hook_is_called_each_time():
    network, calls = Network(lambda cell, x, y: y), []
    network.body.register_forward_hook(lambda *_: calls.append(1))
    run_both_ways(network, some_inputs())
    assert len(calls) == 2 * len(ROWS)


def test_numbers_that_python_draws_are_drawn_each_time():
    def seed(network, number):
        np.random.seed(number)

    network = Network(lambda cell, x, y: y + Tensor(np.random.rand(8), float32))
    assert "steps differ" in run_both_ways(network, some_inputs((3,) * 9), seed).obstacles[0].what


@pytest.mark.parametrize(
    "change",
    [
        lambda cell: setattr(cell, "factor", 3),
        lambda cell: cell.settings.update(shift=1),
        lambda cell: setattr(cell, "factor", Tensor([3.0])),
        lambda cell: cell.body[2].weight.set_data(cell.body[2].weight * -1),
        lambda cell: ops.assign(cell.body[2].weight, cell.body[2].weight * -1),
    ],
)
def test_a_program_follows_what_a_task_changes_between_calls(change):
    network = Network(lambda cell, x, y: y * cell.factor + cell.settings["shift"])
    network.factor, network.settings = 2, {"shift": 0}
    run_both_ways(network, some_inputs((3,) * 7), lambda cell, number: number == 4 and change(cell))


def test_a_program_is_not_trusted_with_other_values_than_it_has_been_checked_on():
    network, (x, other) = Network(lambda cell, x, y: y), some_inputs((3, 3))
    run_both_ways(network, [x, x, x, x, other, other, -x])
    assert network.runs == 3


def test_a_packed_weight_is_there_for_any_other_use():
    def ending(cell, x, y):
        weight = weight_of(cell)
        return y + weight.sum(0), weight[:2], weight.T[0], Tensor(weight.asnumpy()[5]), ops.cumsum(weight, 1)

    network = Network(ending, width=4096)
    executor = run_both_ways(network, some_inputs((3, 4, 5)))
    assert "body.0.weight" not in dict(network.parameters_and_names())
    executor.restore()
    assert "body.0.weight" in dict(network.parameters_and_names())


def test_an_error_of_the_network_reaches_the_caller_and_leaves_nothing_behind():
    network = Network(lambda cell, x, y: y.reshape(-1, 16))
    executor = run_both_ways(network, some_inputs((2, 4, 6)))
    with pytest.raises(ValueError, match="shape"), executor.active():
        Compiled(network)(some_inputs((3,))[0])
    with executor.active():
        assert Compiled(network)(some_inputs((8,))[0]).shape == (4, 16)


def test_only_so_many_programs_are_kept(monkeypatch):
    monkeypatch.setattr(executing, "_MOST_TRACES", 2)
    network = Network(FOR_EACH_SIZE["a mask"])
    assert len(run_both_ways(network, some_inputs())._findings[network].candidates) == 2


def test_a_weight_that_a_tuple_holds_too_stays_one_parameter():
    network = Network(lambda cell, x, y: ops.dense(x, cell.weights[0]), width=4096)
    network.weights = (weight_of(network),)
    run_both_ways(network, some_inputs((3, 4, 5))).restore()
    assert network.weights[0] is weight_of(network)


def test_a_step_whose_result_is_unused_is_left_out():
    network = Network(lambda cell, x, y: (ops.cumsum(x, 0), -x)[1])
    (candidate,) = run_both_ways(network, some_inputs((3, 4, 5)))._findings[network].candidates
    assert "CumSum" in str([step.name for step in candidate.trace.steps])
    assert [step.name for step in candidate.trace.needed_steps() if step.kind == "python"] == ["Neg"]


class Words(nn.Cell):
    def __init__(self, table, tied):
        super().__init__()
        self.table, self.positions, self.tied = table, Embedding(512, 70), tied

    def construct(self, ids):
        vectors = self.table(ids) + 0 * self.positions(ids % 512)
        return linear(vectors, self.table.weight) if self.tied else vectors


@pytest.mark.parametrize(("kind", "tied"), [(Embedding, False), (Embedding, True), (nn.Embedding, False)])
def test_a_word_table_is_held_in_int8_alone(kind, tied):
    network = Words(kind(9000, 70), tied).set_train(False)
    kernels.convert(network)
    table = next(network.table.get_parameters()).asnumpy().copy()
    executor, compiled = executing.Executor(PrepackedWeights(network, "int8")), Compiled(network)
    with executor.active():
        for ids in map(np.int32, ([1, 8999], [7, 7, 4000], [0], [5, 6, 7, 8])):
            exact = table[ids] @ table.T if tied else table[ids]
            assert 0 < np.std(compiled(ids) - exact) < 0.03 * np.std(exact)
        with pytest.raises(IndexError):
            compiled(np.int32([9000]))
    assert [path for path, _ in network.parameters_and_names()] == ["positions.weight"]
    assert not executor.obstacles and not any("whole" in vars(each[1]) for each in executor.weights._replaced)
