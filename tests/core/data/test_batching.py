"""The order of examples, packing, and encoded rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo_core import Packer, Rows
from zoo_core.base.rng import permuted
from zoo_core.data.order import Order, deal
from zoo_core.data.rows import write_rows


def lengths_of(size):
    return np.random.default_rng(0).integers(3, 60, size)


@pytest.mark.parametrize("size", [1, 100, 4097, 70_001])
def test_a_permutation_is_one_and_depends_on_its_key(size):
    first, second = (permuted(np.arange(size), size, key) for key in (1, 2))
    assert sorted(first) == list(range(size))
    if size > 1000:
        assert abs(np.corrcoef([first, second, np.arange(size), np.roll(first, 1)])[0, 1:]).max() < 0.05


@given(size=st.integers(1, 400), batch=st.integers(1, 40), balanced=st.booleans())
def test_each_epoch_holds_each_row_once_and_every_batch_is_full(size, batch, balanced):
    order = Order(size, batch, seed=3, shuffle=True, lengths=lengths_of(size) if balanced else None)
    batches = [order.rows(update) for update in range(2 * size // batch + 1)]
    assert {len(rows) for rows in batches} == {batch}
    stream = np.concatenate(batches)
    assert sorted(stream[:size]) == sorted(stream[size : 2 * size]) == list(range(size))


def test_an_update_does_not_depend_on_those_asked_for_before():
    def order(seed=0):
        return Order(1000, 8, seed=seed, shuffle=True, lengths=lengths_of(1000))

    in_turn = order()
    for update in range(300):
        rows = in_turn.rows(update)
        if update % 37 == 0:
            assert rows.tolist() == order().rows(update).tolist() != order(seed=1).rows(update).tolist()


def test_without_shuffling_rows_come_in_the_order_of_the_file():
    order = Order(5, 3, seed=0, shuffle=False, lengths=lengths_of(5))
    assert [order.rows(update).tolist() for update in range(2)] == [[0, 1, 2], [3, 4, 0]]


def test_dealing_evens_out_the_totals():
    lengths = lengths_of(2048)
    assert np.ptp([lengths[hand].sum() for hand in deal(np.arange(2048), 64, lengths)]) <= 3


@given(st.lists(st.tuples(st.integers(1, 50), st.integers(0, 5)), min_size=1, max_size=60), st.integers(1, 60))
def test_packing_drops_nothing_and_overfills_no_row(sizes, seen):
    sizes = np.array(sizes)
    packer = Packer.fit([sizes[:seen]], sizes.max(axis=0))
    batches = packer.pack(sizes)
    assert sorted(example for rows in batches for row in rows for example in row) == list(range(len(sizes)))
    assert all(len(rows) == packer.rows for rows in batches)
    assert all((sizes[row].sum(axis=0) <= packer.room).all() for rows in batches for row in rows)


def test_rows_come_back_as_they_were_written(tmp_path):
    chunks = [
        {"ids": [np.array([1, 2]), np.array([], int)], "pair": np.array([[1.5, 2], [3, 4]])},
        {"ids": [], "pair": np.empty((0, 2))},
        {"ids": [np.array([7])], "pair": np.array([[5.0, 6]])},
    ]
    write_rows(tmp_path, chunks)
    rows = Rows(tmp_path)
    assert [rows["ids"][row].tolist() for row in range(len(rows))] == [[1, 2], [], [7]]
    assert rows["pair"].tolist() == [[1.5, 2], [3, 4], [5, 6]]
