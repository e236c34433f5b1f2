"""Public calls from several threads, after a fork, and over many calls."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import zoo_core
from helpers import assert_same_run
from zoo_core.base.console import muted, say
from zoo_core.ops.library import call, fused
from zoo_core.runtime import compiled as engine

WORDS = ["the", "film", "was", "good", "bad", "plot", "really", "a", "dull"]


def texts(seed, count):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(1, 30))) for _ in range(count)]


def test_threads_get_the_answers_that_one_would(tiny_run):
    model = zoo_core.load(tiny_run("bert-glue").run)
    calls = [texts(seed, 150 if seed % 10 == 0 else 1 + seed % 3) for seed in range(40)]
    expected = list(map(model.predict, calls))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.predict, calls * 4)) == expected * 4


@pytest.mark.end_to_end
def test_other_threads_predict_while_one_trains_and_change_nothing(toy, tiny_run):
    model = zoo_core.load(tiny_run("bert-glue").run)
    expected, answers = model.predict(["good"]), []

    class Asks(zoo_core.Callback):
        def on_step(self, state):
            answers.append(pool.submit(model.predict, ["good"]).result(timeout=60))

    zoo_core.train("toy", out="alone")
    with ThreadPoolExecutor(2) as pool:
        pool.submit(zoo_core.train, "toy", out="together", callbacks=[Asks()]).result()
    assert answers == [expected] * 20
    assert_same_run("alone", "together")


def test_a_kernel_fails_only_the_call_that_caused_it():
    assert fused("table")
    table, unused = np.ones((4, 8), np.float32), np.zeros(1, np.float32)

    def failures(id_):
        ids, count = np.full(20_000, id_, np.int32), 0
        for _ in range(300):
            try:
                call("look_up", ids, table, unused, unused, unused, np.empty((len(ids), 8), np.float32))
            except IndexError:
                count += 1
        return count

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(failures, [0, 9, 1, 9])) == [0, 300, 0, 300]


def test_one_thread_does_not_silence_another(capsys):
    with muted():
        thread = threading.Thread(target=say, args=["heard"])
        thread.start()
        thread.join()
    assert "heard" in capsys.readouterr().err


def _predict(model, results):
    try:
        results.put(model.predict(texts(0, 200)))
    except zoo_core.UserError as error:
        results.put(str(error))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_after_a_prediction_names_spawn(tiny_run):
    model, context = zoo_core.load(tiny_run("bert-glue").run), multiprocessing.get_context("fork")
    model.predict(["good"])
    results = context.Queue()
    child = context.Process(target=_predict, args=(model, results), daemon=True)
    child.start()
    assert "spawn" in results.get(timeout=30)
    child.join()


@pytest.mark.end_to_end
def test_a_fork_before_any_prediction_works_and_a_graph_cache_is_not_inherited(tiny_run):
    program = """
import os, sys, zoo_core
model = zoo_core.load(sys.argv[1])
assert "MS_COMPILER_CACHE_ENABLE" not in os.environ
if not os.fork():
    print(len(model.predict(["good"] * 200)), flush=True)
    os._exit(0)
os.wait()
"""
    inherited = os.environ | {"MS_COMPILER_CACHE_ENABLE": "1", "MS_COMPILER_CACHE_PATH": "/nowhere/zoo-graph-abc"}
    command = [sys.executable, "-c", program, tiny_run("bert-glue").run]
    assert subprocess.run(command, capture_output=True, text=True, timeout=120, env=inherited).stdout == "200\n"


@pytest.mark.end_to_end
def test_predictions_of_ever_new_sizes_compile_a_bounded_number_of_graphs(tiny_run, monkeypatch):
    """As on a GPU, where there is no executor."""
    monkeypatch.setenv("ZOO_STOCK", "dense")
    model, compiled = zoo_core.load(tiny_run("bert-glue").run), []
    expected = model.predict(texts(0, 135))
    monkeypatch.setattr("zoo_core.inference.predictor._EAGER_BATCHES_ONCE", 1)
    monkeypatch.setattr("zoo_core.inference.predictor._MOST_GRAPHS", 2)
    monkeypatch.setattr(engine, "compile_cached", lambda cell, inputs, arguments: compiled.append(cell))
    for count in range(129, 136):
        answers = model.predict(texts(0, count), batch_size=count // 4)
    assert len(compiled) == 2
    assert [answer["prediction"] for answer in answers] == [answer["prediction"] for answer in expected]
