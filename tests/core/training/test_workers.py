"""Real workers on loopback."""

import copy
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

import zoo_core
from helpers import ZOO, assert_same_run, last_tensors, logged, losses, steps_saved, zoo_process

pytestmark = [
    pytest.mark.end_to_end,
    pytest.mark.skipif(sys.platform != "linux", reason="MindSpore's collectives need Linux"),
]
EXACT = {"model.dropout": 0}
EVERY_STEP = EXACT | {"train.save_every": 1, "train.keep": 9}


def on_two_nodes(cases, *more):
    """Two msrun commands of one worker each, as on two machines."""
    Path("cases.json").write_text(json.dumps(cases))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    programs = Path(sys.executable).parent
    environment = os.environ | {"MS_WORKER_IP": "127.0.0.1", "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    flags = ["--worker_num=2", "--local_worker_num=1", f"--master_port={port}", "--join=True", "--tail_worker_log=9"]
    program = ["--log_dir=logs", Path(__file__).with_name("compare.py"), "cases.json", *more]
    nodes = [
        subprocess.Popen([programs / "msrun", *flags, f"--node_rank={n}", *program], env=environment) for n in (0, 1)
    ]
    try:
        while None in (statuses := [node.poll() for node in nodes]) and not any(statuses):
            time.sleep(0.2)
        assert statuses == [0, 0], [log.read_text()[-2000:] for log in Path("logs").iterdir()]
    finally:
        for node in [node for node in nodes if node.poll() is None]:
            for process in [*psutil.Process(node.pid).children(recursive=True), node]:
                process.kill()


def first_gradients(run):
    """After one update, the optimizer's running mean is a multiple of the gradient."""
    state = load_file(f"{run}/checkpoints/step-1/state.safetensors")
    scales = {"mean": 10, "velocity": 1}
    return {name: scale * state[name] for name in state for slot, scale in scales.items() if f"/{slot}/" in name}


def case_of(recipe, options=(), **more):
    options = EVERY_STEP | {"train.mode": "pynative"} | dict(options)  # that mode starts sooner
    return {"recipe": recipe, "preset": "tiny", "steps": 8, "options": options, "batch_size": 8} | more


GRAPH, SYNC = {"train.mode": "graph"}, {"train.sync_batch_norm": True}
BY_MICRO_BATCH = {"train.reduce": "micro-batch", "train.accumulate": 2}
CASES = {
    "with MPI": [
        case_of("bert-glue", GRAPH | {"train.accumulate": 2}),
        case_of("deepfm-criteo", BY_MICRO_BATCH),
        case_of("elmo-lm"),
        case_of("chat", {"train.lora": 4}),
        case_of("normed", GRAPH),
    ],
    "without MPI": [case_of("deepfm-criteo"), case_of("normed", SYNC | GRAPH)],
    "further, with MPI": [
        case_of("transformer-nmt"),
        case_of("text-to-text"),
        case_of("tabular", {"model.noise": 0}),
        case_of("mobilenetv2-cifar10", steps=1),
        case_of("normed", SYNC, stock="all"),
    ],
    "further, without MPI": [case_of("bert-glue"), case_of("elmo-lm")],
}
# It is small, since in a large network some ReLU is so near to 0 that rounding decides its gradient.
NORMED = """
from mindspore import Tensor, nn
from zoo_arrays import ArrayRecipe
from zoo_models.nn.vision import Backbone, ConvUnit

class Normed(ArrayRecipe):
    "Batch norm in zoo's own layer, and in plain MindSpore on maps and on vectors."

    def network(self, shape, outputs):
        own = Backbone([ConvUnit(Tensor(nn.Conv2d(shape[0], 3, 3).weight.asnumpy()), activation="relu")])
        maps = [nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.Tanh(), nn.Flatten()]
        vectors = [nn.Dense(5 * shape[1] * shape[2], 7, has_bias=False), nn.BatchNorm1d(7), nn.Dense(7, outputs)]
        return nn.SequentialCell([own, *maps, *vectors])
"""


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if "further" in name else ()) for name in CASES]
)
def test_two_nodes_with_half_the_batch_match_one_worker(name, install, monkeypatch):
    install("zoo-normed", {"recipes": {"normed": "normed:Normed"}}, {"normed.py": NORMED})
    x = np.random.default_rng(0).normal(3, size=(64, 2, 6, 6)).astype(np.float32)
    np.savez("train.npz", x=x, y=x[:, 0, 0, 0] > 3)
    cases = [copy.deepcopy(case) | {"out": case["recipe"]} for case in CASES[name]]
    for case in cases:
        if case["recipe"] == "normed":
            del case["preset"], case["options"]["model.dropout"]
            case["data"] = "train.npz"
    on_two_nodes(cases, *(["--without-mpi"] if "without" in name else []))
    for case in cases:
        monkeypatch.setenv("ZOO_STOCK", case.pop("stock", ""))
        alone, shared = zoo_core.train(**case | {"batch_size": 16, "out": f"alone-{case['out']}"}), case["out"]
        for tensors_of, tolerance in ((first_gradients, 1e-5), (last_tensors, 1e-4)):
            ours, theirs = tensors_of(shared), tensors_of(alone.run)
            assert ours and ours.keys() == theirs.keys()
            for path in ours:
                np.testing.assert_allclose(ours[path], theirs[path], 1e-5, tolerance, err_msg=f"{shared}: {path}")
        result = json.loads(Path(shared, "run.json").read_text())["result"]
        assert result["n"] == alone.n and result["metrics"] == pytest.approx(alone.metrics, rel=1e-3)


def started(*arguments):
    """The command, once it has made some updates, and all the processes under it."""
    command = subprocess.Popen([*ZOO, *arguments], stderr=subprocess.PIPE, text=True)
    log = Path("run/metrics.jsonl")
    while not (log.exists() and log.read_text().count("\n") > 3):
        assert command.poll() is None, command.stderr.read()
        time.sleep(0.05)
    return command, psutil.Process(command.pid).children(recursive=True)


def running(processes):
    return [p for p in psutil.wait_procs(processes, timeout=10)[1] if p.status() != psutil.STATUS_ZOMBIE]


def test_ctrl_c_saves_and_the_run_goes_on_with_another_number_of_workers(toy, zoo):
    flags = ["--steps", "400", "--set", "model.dropout=0", "--out", "run"]
    command, processes = started("train", "toy", "--workers", "2", "--batch-size", "4", *flags)
    listening = {each.laddr.ip for p in processes for each in p.net_connections() if each.status == psutil.CONN_LISTEN}
    command.send_signal(signal.SIGINT)
    assert listening == {"127.0.0.1"}
    assert command.wait(60) == 130 and "saved at step" in command.stderr.read()
    assert len(processes) >= 4 and running(processes) == []
    assert 3 < steps_saved("run")[-1] == logged("run")[-1]["step"] < 400
    assert zoo("train", "toy", "--out", "run", "--resume", "--workers", 1).refused("product stays 8")
    zoo_core.train("toy", out="run", resume=True, workers=1, batch_size=8)
    zoo_core.train("toy", out="alone", steps=400, options=EXACT)
    np.testing.assert_allclose(losses("run"), losses("alone"), atol=1e-4)


def test_a_worker_that_dies_ends_the_command_and_leaves_no_process(toy):
    command, processes = started("train", "toy", "--workers", "2", "--steps", "100000", "--out", "run")
    next(p for p in processes if p.environ().get("MS_NODE_ID") == "1").kill()
    assert command.wait(60) == 1 and "Worker 1 died" in command.stderr.read()
    assert running(processes) == []


def test_an_overflow_on_one_worker_skips_the_update_on_all_and_resume_is_exact(toy):
    rows = np.random.default_rng(0).normal(size=(16, 4))
    rows[6] = 1e17  # in the second worker's half of every second batch
    np.savetxt("train.txt", rows)
    options = {"train.shuffle": False, "wrap_cells.dynamic-loss-scale.start": 2.0**30, "train.evaluate": False}
    case = {"recipe": "toy", "data": "train.txt", "steps": 6, "batch_size": 4, "options": options}
    lora = {
        "recipe": "toy",
        "steps": 6,
        "options": {"train.lora": 2, "train.mode": "pynative"},
        "init_from": "run",
    }
    parts = [("run", {}), ("resumed", {"stop_after": 3}), ("resumed", {"resume": True})]
    cases = {"": case, "lora-": lora}
    on_two_nodes([each | {"out": name + out} | more for name, each in cases.items() for out, more in parts])
    assert_same_run("lora-run", "lora-resumed")
    assert ["skipped" in line for line in logged("run")] == [True, False] * 3
    assert_same_run("run", "resumed")


def test_the_error_of_a_worker_is_shown(toy, install):
    source = """
import os, toy_plugin
class Sore(toy_plugin.Toy):
    def task(self, setup):
        assert os.environ["RANK_ID"] != "1", "this one hurts"
        return super().task(setup)
"""
    install("zoo-sore", {"recipes": {"sore": "sore:Sore"}}, {"sore.py": source})
    outcome = zoo_process("train", "sore", env=os.environ | {"DEVICE_NUM": "2"})
    assert outcome.status == 1 and "Worker 1: AssertionError: this one hurts" in outcome.err


@pytest.mark.slow
def test_folds_are_trained_by_the_workers_too(toy):
    alone = zoo_core.train("toy", folds=2, batch_size=8, options=EXACT, out="alone")
    shared = zoo_core.train("toy", folds=2, batch_size=4, workers=2, options=EXACT, out="shared")
    assert shared.n == alone.n == 50 and shared.metrics == pytest.approx(alone.metrics, 1e-4)
