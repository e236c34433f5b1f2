"""The order of examples, packing, and encoded rows."""

import sys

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
    assert np.ptp([lengths[group].sum() for group in deal(np.arange(2048), 64, lengths)]) <= 3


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


def packed_by_trying_all(packer, sizes):
    """How the batches of stored runs were packed. They resume alike only if `pack` gives the same."""
    waiting, batches, room = np.argsort(-sizes[:, 0], kind="stable").tolist(), [], np.array(packer.room)
    while waiting:
        loads, rows = np.zeros((packer.rows, len(room)), int), [[] for _ in range(packer.rows)]
        for example in list(waiting):
            if packer.shared and (loads.sum(axis=0) + sizes[example] > room)[-packer.shared :].any():
                continue
            if len(fits := np.flatnonzero((loads + sizes[example] <= room).all(axis=1))):
                row = fits[loads[fits, 0].argmin()]
                loads[row] += sizes[example]
                rows[row].append(example)
                waiting.remove(example)
        batches.append(list(map(sorted, rows)))
    return batches


def test_batches_are_packed_as_those_of_stored_runs_were():
    rng = np.random.default_rng(0)
    for _ in range(400):
        resources = rng.integers(1, 5)
        largest = rng.choice([1, 3, 40], resources)
        sizes = rng.integers(rng.integers(2), largest + 1, (rng.integers(40), resources))
        room = largest + rng.integers(3 * largest)
        packer = Packer(int(rng.integers(1, 5)), tuple(room.tolist()), int(rng.integers(resources)))
        assert packer.pack(sizes) == packed_by_trying_all(packer, sizes)


@pytest.mark.parametrize("room", [(128, 1), (200, 4), (1000, 2)])
def test_ten_times_the_windows_take_ten_times_the_work_to_pack(room):
    def calls(windows):
        lengths = np.append(np.random.default_rng(0).integers(120, 129, windows), 5)
        events, before = [], sys.getprofile()
        sys.setprofile(lambda *_: events.append(None))
        try:
            Packer(2, room).pack(np.stack([lengths, np.ones_like(lengths)], axis=1))
        finally:
            sys.setprofile(before)
        return len(events)

    assert calls(600) < 12 * calls(60)
