import pytest

from zoo_core.config import registry


def rates(name, updates, peak=1.0, total=100, **options):
    return [
        registry.find("schedule", name).load()(**options).rate(peak, update, total, per_epoch=12.5)
        for update in updates
    ]


def test_constant():
    assert rates("constant", [0, 2, 4, 99], warmup_steps=4, start_lr=0.2) == pytest.approx([0.2, 0.6, 1, 1])


def test_polynomial_reaches_its_peak():
    assert rates("polynomial", [0, 5, 10, 55, 100], warmup=0.1) == pytest.approx([0, 0.5, 1, 0.5, 0])


def test_polynomial_as_modelzoo_counts_it():
    found = rates("polynomial", [9, 10, 50, 150], warmup=0.1, power=2, end_lr=0.1, decay_from_zero=True)
    assert found == pytest.approx([0.9, 0.9 * 0.81 + 0.1, 0.9 * 0.25 + 0.1, 0.1])


def test_cosine():
    assert rates("cosine", [20, 40, 60, 100], warmup=0.2, end_lr=0.2) == pytest.approx([1, 0.882843, 0.6, 0.2])


def test_inverse_sqrt_gives_the_published_rates_of_the_large_transformer():
    peak = 2 * 1024**-0.5 * 8000**-0.5
    found = rates("inverse-sqrt", [3999, 7999, 15999, 39999], peak, warmup_steps=8000, decay_start=16000)
    assert found == pytest.approx([3.4939e-4, 6.9877e-4, 6.9877e-4, 3.4939e-4], rel=1e-4)
    assert rates("inverse-sqrt", [399, 10**6], warmup_steps=100, end_lr=0.1) == pytest.approx([0.5, 0.1])


def test_step():
    assert rates("step", [0, 24, 25, 50], every_epochs=2) == [1, 1, 0.5, 0.25]
    assert rates("step", [9, 10], every_steps=10, factor=0.1) == [1, 0.1]
