"""Against a real S3 server on loopback, through a relay that a test can cut."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from PIL import Image

import zoo_core
from helpers import ZOO, assert_same_run, steps_saved
from planted import QUICK, write_points
from serving_helpers import served
from zoo_core.base.cache import cache_folder
from zoo_core.storage.buckets import Place, client_settings
from zoo_text import samples

pytestmark = pytest.mark.end_to_end

KEY, SECRET = "zoo-test-key", "zoo-test-secret"


class Relay:
    def __init__(self, target):
        self.up, self._target, self._server = True, target, socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            ends = self._server.accept()[0], socket.create_connection(self._target)
            for pair in (ends, ends[::-1]):
                threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError), source:
            while (received := source.recv(2**16)) and self.up:
                sink.sendall(received)
            for end in (source, sink):
                end.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay(monkeypatch):
    if not os.environ.get("ZOO_TEST_S3"):
        pytest.skip("there is no S3 server: start .ci/s3-server, and put its URL in ZOO_TEST_S3")
    server = urlsplit(os.environ["ZOO_TEST_S3"])
    relay = Relay((server.hostname, server.port))
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    variables = {"ENDPOINT_URL": relay.url, "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
    for name, value in (variables | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return relay


@pytest.fixture
def files(relay):
    import s3fs

    files = s3fs.S3FileSystem(
        endpoint_url=os.environ["ZOO_TEST_S3"], use_listings_cache=False, skip_instance_cache=True
    )
    with contextlib.suppress(FileExistsError):
        files.mkdir("tests")
    return files


@pytest.fixture
def place(files):
    return f"s3://tests/{uuid.uuid4().hex}"


class At(zoo_core.Callback):
    def __init__(self, actions):
        self.actions = actions

    def on_step(self, state):
        self.actions.get(state.step, lambda: None)()


def test_distilling_in_a_bucket_survives_a_kill_and_an_empty_cache(files, place, tiny_run, zoo, request):
    Path("data").mkdir()
    samples.write_reviews(Path("data"))
    files.put("data", f"{place}/data", recursive=True)
    files.put(tiny_run("bert-glue").run, f"{place}/teacher", recursive=True)
    command = ["train", "ternarybert", "--preset", "tiny", "--data", f"{place}/data", "--teacher", f"{place}/teacher"]
    command += ["--steps", "80", "--save-every", "10", "--set", "train.mode=pynative", "--resume"]
    remote = [*command, "--set", "export.format=mindir", "--out", f"{place}/run"]
    with subprocess.Popen([*ZOO, *remote], stderr=subprocess.DEVNULL) as process:
        while not files.glob(f"{place}/run/checkpoints/*/manifest.json"):
            assert process.poll() is None
            time.sleep(0.1)
        process.kill()
    assert not files.exists(f"{place}/run/export/model.mindir")

    request.getfixturevalue("private_cache")
    resumed = zoo(*remote, "--json")
    assert "Resuming from step" in resumed.err and resumed.json["checkpoint"].startswith(f"{place}/run/checkpoints/")
    assert "is held by" not in resumed.err  # it does not wait for the lease of a dead process on this machine
    assert zoo(*command, "--out", "unbroken").status == 0
    files.get(f"{place}/run", "fetched", recursive=True)
    assert_same_run("fetched", "unbroken")
    assert steps_saved("fetched") == steps_saved("unbroken") and Path("fetched/export/model.mindir").is_file()
    written = (
        b"".join(path.read_bytes() for path in Path("fetched").rglob("*") if path.is_file()) + resumed.err.encode()
    )
    assert KEY.encode() not in written and SECRET.encode() not in written


def test_a_run_with_lora_keeps_its_base_in_the_bucket(toy, files, place, private_cache):
    eagerly = {"train.mode": "pynative"}
    zoo_core.train("toy", steps=1, options=eagerly, out="start")
    given = {"init_from": "start", "steps": 6, "save_every": 1, "options": eagerly | {"train.lora": 2}}
    unbroken = zoo_core.train("toy", out="unbroken", **given)
    zoo_core.train("toy", out=f"{place}/run", stop_after=3, **given)
    shutil.rmtree("start")
    shutil.rmtree(cache_folder("runs"))
    zoo_core.train("toy", out=f"{place}/run", resume=True)
    assert zoo_core.load(f"{place}/run").evaluate().metrics == pytest.approx(unbroken.metrics, 1e-5)


def test_every_command_takes_a_run_in_a_bucket(toy, files, place, zoo):
    run = f"{place}/run".replace("s3", "obs", 1)
    trained = zoo("train", "toy", "--out", run, "--json").json
    assert zoo("train", "toy", "--out", run).refused(run, "--resume")
    files.pipe(f"{place}/run/checkpoints/step-99/weights.safetensors", b"half an upload")
    for source in (run, trained["checkpoint"]):
        scored = zoo("eval", source, "--json").json
        assert (scored["run"], scored["metrics"]) == (run, trained["metrics"])
    files.pipe(f"{place}/x.txt", b"1 2 3\n")
    assert zoo("predict", run, "--data", f"{place}/x.txt", "--out", f"{place}/answers.csv").status == 0
    assert files.cat(f"{place}/answers.csv").startswith(b"prediction")
    with served(run) as server:
        answer = zoo("predict", run, "--data", f"{place}/x.txt", "--json").json[0]
        assert server.predict("run", "1 2 3").json[0]["prediction"] == pytest.approx(answer["prediction"], abs=1e-5)
    assert zoo("export", run, "--format", "ckpt", "--out", f"{place}/model.ckpt").status == 0
    assert zoo("train", "toy", "--init-from", f"{place}/model.ckpt", "--dry-run").status == 0
    assert zoo("eval", f"{place}/absent").refused("nothing at")


def test_an_export_to_a_bucket_replaces_only_what_it_may(toy, files, place, zoo):
    zoo_core.train("toy", out=f"{place}/run")
    export = ["export", f"{place}/run", "--format", "ckpt", "--out"]
    files.pipe(f"{place}/model.ckpt.json", b"my own notes")
    assert zoo(*export, f"{place}/model.ckpt").refused("model.ckpt.json", "--force")
    assert files.cat(f"{place}/model.ckpt.json") == b"my own notes" and not files.exists(f"{place}/model.ckpt")
    assert zoo(*export, f"{place}/model.ckpt", "--force").status == 0
    assert zoo(*export, f"{place}/model.ckpt").status == 0

    record = files.cat(f"{place}/run/run.json")
    assert zoo(*export, f"{place}/run/run.json", "--force").refused("run.json")
    assert files.cat(f"{place}/run/run.json") == record


def test_training_goes_on_while_the_server_is_down(toy, relay, files, place):
    outage = At({3: lambda: setattr(relay, "up", False), 20: threading.Timer(1, setattr, (relay, "up", True)).start})
    zoo_core.train("toy", out=f"{place}/run", save_every=5, callbacks=[outage])
    assert [name.split("/")[-2] for name in files.glob(f"{place}/run/checkpoints/*/manifest.json")] == [
        "step-15",
        "step-20",
    ]


def test_if_it_stays_down_the_local_copy_is_named_and_a_resume_uploads_it(toy, relay, files, place, zoo):
    outage, options = At({3: lambda: setattr(relay, "up", False)}), {"train.upload_patience": 0}
    with pytest.raises(zoo_core.UserError, match="local copy is") as raised:
        zoo_core.train("toy", out=f"{place}/run", options=options, callbacks=[outage])
    assert steps_saved(str(raised.value).partition("local copy is ")[2].partition(", and")[0]) == [20]
    relay.up = True
    assert "Resuming from step 20" in zoo("train", "toy", "--out", f"{place}/run", "--resume").err
    assert files.exists(f"{place}/run/checkpoints/step-20/manifest.json")


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr("zoo_core.storage.lease._RENEWAL", 0.1)
    monkeypatch.setattr("zoo_core.storage.lease._EXPIRY", 1.5)


def objects_in(files, place):
    return {name: files.cat(name) for name in files.find(place)}


def test_a_second_machine_is_refused_but_may_read_and_the_lease_ends_with_the_command(
    toy, files, place, zoo, short_leases, tmp_path
):
    run, outcomes = f"{place}/run", []
    zoo_core.train("toy", out=run, stop_after=2)

    def second_machine():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ZOO_CACHE", str(tmp_path / "second"))
            resume = ["train", "toy", "--out", run, "--resume"]
            outcomes.extend([zoo(*resume), zoo(*resume, "--dry-run"), zoo("eval", run)])
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        zoo_core.train("toy", out=run, resume=True, callbacks=[At({3: second_machine})])
    assert outcomes[0].refused("Another command is writing", socket.gethostname())
    assert [outcome.status for outcome in outcomes[1:]] == [0, 0]
    assert not files.exists(f"{run}/.lease")
    assert zoo("train", "toy", "--out", f"{place}/refused", "--data", "absent.txt").refused("absent.txt")
    assert not files.find(f"{place}/refused")


def test_the_lease_of_a_machine_that_died_expires(toy, files, place, zoo, short_leases):
    zoo_core.train("toy", out=f"{place}/run", stop_after=2)
    files.pipe(f"{place}/run/.lease", json.dumps({"host": "node-7", "pid": 12}).encode())
    resumed = zoo("train", "toy", "--out", f"{place}/run", "--resume")
    assert resumed.status == 0 and "process 12 on node-7" in resumed.err
    assert not files.exists(f"{place}/run/.lease")


def test_a_machine_that_was_taken_over_in_an_outage_writes_no_more(toy, relay, files, place, short_leases, tmp_path):
    run, left = f"{place}/run", {}
    zoo_core.train("toy", out=run, stop_after=2)

    def second_machine():
        relay.up = False
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ZOO_CACHE", str(tmp_path / "second"))
            patch.setenv("AWS_ENDPOINT_URL", os.environ["ZOO_TEST_S3"])
            zoo_core.train("toy", out=run, resume=True, stop_after=4)
        left.update(objects_in(files, run))
        relay.up = True
        while any(thread.name == "zoo-lease" for thread in threading.enumerate()):
            time.sleep(0.05)

    with pytest.raises(zoo_core.UserError, match=r"took over.*local copy is") as raised:
        zoo_core.train("toy", out=run, resume=True, callbacks=[At({6: second_machine})])
    assert objects_in(files, run) == left
    copy = str(raised.value).partition("local copy is ")[2].partition(", and")[0]
    assert zoo_core.train("toy", out=run, resume=True, dry_run=True).step == 4
    assert steps_saved(copy)[-1] == 6 and zoo_core.train("toy", out=copy, resume=True).step == 20


def test_data_in_memory_is_in_the_bucket_and_is_fetched_only_to_be_read(
    files, place, private_cache, tmp_path, monkeypatch
):
    pictures = [Image.new("RGB", (8, 8), (shade, 0, 0)) for shade in range(0, 240, 12)]
    given = {"preset": "tiny", "steps": 2, "batch_size": 4, "options": {"train.mode": "pynative"}}
    data = {"image": pictures, "label": ["dark"] * 10 + ["red"] * 10}
    first = zoo_core.train("vgg16-cifar10", data=data, out=f"{place}/run", stop_after=1, **given)
    files.get(f"{place}/run", "copy", recursive=True)
    files.rm(f"{place}/run", recursive=True)
    files.put("copy", f"{place}/moved", recursive=True)
    shutil.rmtree(Path(os.environ["ZOO_CACHE"], "memory"), ignore_errors=True)
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "empty"))

    model = zoo_core.load(f"{place}/moved")
    assert len(model.predict(pictures[:2])) == 2 and not list(Path("empty").rglob("*.png"))
    assert model.evaluate().metrics == pytest.approx(first.metrics, abs=1e-5)
    assert zoo_core.train("vgg16-cifar10", out=f"{place}/moved", resume=True).step == 2
    assert f'path = "{place}/moved/given-data/' in files.cat(f"{place}/moved/config.toml").decode()


def test_wrong_credentials_are_refused_and_not_repeated(toy, place, zoo, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    outcome = zoo("train", "toy", "--out", f"{place}/run")
    assert outcome.refused("denied", "AWS_SECRET_ACCESS_KEY") and "not-the-secret" not in outcome.err


def test_obs_is_addressed_by_host_and_gets_no_checksums_unasked():
    settings = client_settings("obs", "https://obs.example.com")
    assert settings["s3"] == {"addressing_style": "virtual"}
    assert settings["request_checksum_calculation"] == settings["response_checksum_validation"] == "when_required"
    with pytest.raises(zoo_core.UserError, match="AWS_ENDPOINT_URL"):
        client_settings("obs", None)


def test_the_findings_of_folds_go_into_the_bucket_with_their_run(files, place, planted, zoo):
    result = zoo_core.train("line", data=write_points(), folds=2, options=QUICK, out=f"{place}/run")
    assert not files.exists(f"{place}/run/zoo-workspace") and not list(cache_folder("runs").glob("*/zoo-workspace"))
    shutil.rmtree(cache_folder("runs") / Place(f"{place}/run").id)
    assert zoo("train", "line", "--out", f"{place}/run", "--resume", "--json").json["metrics"] == result.metrics
    assert "the run's own folds" in zoo("audit", f"{place}/run").err
