"""msrun on two hosts, which are network namespaces with folders of their own. They share only a bucket."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import zoo_core
from helpers import ROOT, assert_same_run, last_tensors, losses
from zoo_core.base.cache import cache_folder

pytestmark = pytest.mark.end_to_end
SWITCH = 2  # the namespace that joins the hosts 0 and 1, and serves the bucket
STEPS = 75
OPTIONS = {"model.dropout": 0, "train.save_every": 25, "train.eval_every": 0, "train.mode": "pynative"}
CASE = {"recipe": "toy", "steps": STEPS, "batch_size": 4, "data": "s3://work/train.txt", "options": OPTIONS}


def address(host):
    return f"10.77.0.{host + 1}"


def wait_for(condition, seconds, logs):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, logs()
        time.sleep(0.1)


class Hosts:
    def __init__(self):
        self.names, self.launches = [f"zoo-{os.getpid()}-{host}" for host in range(3)], 0
        self.environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self.environment |= {
            "AWS_ENDPOINT_URL": f"http://{address(SWITCH)}:8333",
            "AWS_ACCESS_KEY_ID": "zoo-test-key",
            "AWS_SECRET_ACCESS_KEY": "zoo-test-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "GLOG_v": "3",
            "PYTHONFAULTHANDLER": "1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }

    def ip(self, host, words):
        subprocess.run(["ip", "-n", self.names[host], *words.split()], check=True)

    def connect(self):
        for host, name in enumerate(self.names):
            subprocess.run(["ip", "netns", "add", name], check=True)
            self.ip(host, "link set lo up")
        self.ip(SWITCH, "link add eth0 up type bridge")
        for host in (0, 1):
            self.ip(SWITCH, f"link add port{host} up master eth0 type veth peer name eth0 netns {self.names[host]}")
            self.ip(host, "link set eth0 up")
            Path(f"host{host}/cache").mkdir(parents=True)
            Path(f"host{host}/cache/kernels").symlink_to(cache_folder("kernels"))
        for host in range(3):
            self.ip(host, f"address add {address(host)}/24 dev eth0")
        Path("server").mkdir()
        self.start(SWITCH, [ROOT / ".ci/s3-server", "buckets", "8333", address(SWITCH)], "server")

    def start(self, host, command, folder="."):
        environment = self.environment | {"ZOO_CACHE": str(Path(folder, "cache").absolute())}
        with Path(folder, "output.log").open("w") as log:
            command = ["ip", "netns", "exec", self.names[host], *command]
            return subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)

    def bucket(self, call):
        program = f"import s3fs; bucket = s3fs.S3FileSystem(); bucket.{call}"
        wait_for(lambda: self.start(SWITCH, [sys.executable, "-c", program]).wait(90) == 0, 60, self.logs)

    def train(self, *cases):
        self.launches += 1
        flags = ["--worker_num=2", "--local_worker_num=1", f"--master_addr={address(0)}", "--join=True"]
        flags += [f"--master_port={8200 + self.launches}", "--tail_worker_log=9"]
        nodes = []
        for host in (0, 1):
            Path(f"host{host}/cases.json").write_text(json.dumps(cases))
            program = [f"--node_rank={host}", Path(__file__).with_name("compare.py"), "cases.json"]
            nodes.append(self.start(host, ["msrun", *flags, *program], f"host{host}"))
        return nodes

    def await_pause(self):
        """compare.py pauses at a step, and goes on when its mark is gone."""
        wait_for(Path("host0/paused").exists, 180, self.logs)

    def await_failure(self, host):
        """Waits for the worker to exit. Its msrun would also wait for the scheduler's timeout."""
        wait_for(lambda: "Error code: 1." in Path(f"host{host}/output.log").read_text(), 60, self.logs)

    def kill(self, host):
        while pids := subprocess.run(["ip", "netns", "pids", self.names[host]], capture_output=True).stdout.split():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)

    def log(self, host):
        return Path(f"host{host}/worker_{host}.log").read_text()

    def logs(self):
        return [(log, log.read_text()[-1500:]) for log in Path().glob("host*/*.log")]

    def remove(self):
        for host, name in enumerate(self.names):
            self.kill(host)
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


@pytest.fixture
def hosts():
    if not (shutil.which("ip") and shutil.which("weed") and os.geteuid() == 0):
        pytest.skip("this needs root, iproute2, and SeaweedFS's weed on the PATH")
    hosts = Hosts()
    try:
        hosts.connect()
        yield hosts
    finally:
        hosts.remove()


@pytest.mark.parametrize(
    "accidents",
    [[("killed", 1), ("cut off", 1)], pytest.param([("killed", 0), ("cut off", 0)], marks=pytest.mark.slow)],
    ids=["the second host", "the first host"],
)
def test_two_hosts_equal_one_worker_and_resume_exactly_after_losing_one(accidents, toy, hosts):
    np.savetxt("train.txt", np.random.default_rng(0).normal(size=(200, 4)))
    hosts.bucket("makedirs('work', exist_ok=True); bucket.put('train.txt', 'work/train.txt')")
    broken, before = CASE | {"out": "s3://work/broken", "resume": True}, [CASE | {"out": "s3://work/whole"}]
    for (accident, victim), step in zip(accidents, (35, 60), strict=True):
        hosts.train(*before, broken | {"pause_at": step})
        before = []
        hosts.await_pause()
        if accident == "killed":
            hosts.kill(victim)
        else:
            hosts.ip(SWITCH, f"link set port{victim} down")
        Path("host0/paused").unlink()
        hosts.await_failure(1 - victim)
        cause = "has ended" if accident == "killed" else "has not answered for 20 seconds"
        assert f"({address(victim)}) {cause}" in hosts.log(1 - victim), hosts.logs()
        assert "--resume goes on" in hosts.log(1 - victim)
        hosts.kill(0)
        hosts.kill(1)
        hosts.ip(SWITCH, f"link set port{victim} up")
        for runs in Path().glob("host*/cache/runs"):  # so that all comes from the bucket
            shutil.rmtree(runs)
    assert [node.wait(180) for node in hosts.train(broken)] == [0, 0], hosts.logs()
    assert "Resuming from step 50" in hosts.log(0)

    hosts.bucket("get('work/', '.', recursive=True)")
    assert_same_run("whole", "broken")
    zoo_core.train(**CASE | {"data": "train.txt", "batch_size": 8, "out": "alone"})
    np.testing.assert_allclose(losses("whole"), losses("alone"), atol=1e-4)
    for name, values in last_tensors("alone").items():
        np.testing.assert_allclose(last_tensors("whole")[name], values, atol=1e-4, err_msg=name)
