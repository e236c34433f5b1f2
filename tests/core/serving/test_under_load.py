"""The queue, the key, the guards and the end of a server, with plugins that know nothing of serving."""

import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import zoo_core
from helpers import assert_close
from serving_helpers import post, served, wait_until
from zoo_core.serving.confinement import Forbidden, confine, names_a_place
from zoo_core.serving.models import ServedModel, _declared_kind

pytestmark = pytest.mark.end_to_end

PLUGIN = """
import os, time
from pathlib import Path
from toy_plugin import Numbers


class Files(Numbers):
    "Takes numbers, or like an image reader the name of a file that has them. `hold` waits for the test."

    def parse_inputs(self, inputs):
        for given in inputs:
            while given.startswith("hold") and not os.path.exists(os.environ["GO"]):
                time.sleep(0.01)
            if given == "fault":
                raise KeyError("a secret")
            if given.startswith("in data "):
                given = os.path.join(os.environ["DATA"], given.removeprefix("in data "))
            line = Path(given).read_text() if os.path.isfile(given) else given.replace("hold", "0 0 0")
            yield [float(word) for word in line.split()] if line[0].isdigit() else [0, 0, 0]
"""


def test_an_outside_plugin_is_served_within_its_guards_and_sigterm_finishes_the_queue(toy, install):
    install("zoo-files", {"datasets": {"files": "files_plugin:Files"}}, {"files_plugin.py": PLUGIN})
    quickly = {"train.mode": "pynative"}
    zoo_core.train("toy", out="lines", steps=1, options=quickly)
    zoo_core.train("toy", out="files", steps=1, options=quickly | {"data.name": "files"})
    (secret := Path("secret.txt").absolute()).write_text("1 2 3\n")
    (line,), (upload, zeros) = (
        zoo_core.load("lines").predict(data=secret),
        zoo_core.load("files").predict([str(secret), "0 0 0"]),
    )
    environment = os.environ | {"GO": str(go := Path("go").absolute()), "DATA": str(secret.parent)}
    with (
        served("lines", "files", "--max-queue", 5, env=environment, stderr=subprocess.PIPE) as server,
        ThreadPoolExecutor(8) as pool,
    ):

        def prediction(reply):
            return pytest.approx(reply.json[0]["prediction"], abs=1e-5)

        # One that predicts only from files, and one that opens what it is given.
        assert prediction(server.predict("lines", "1 2 3")) == line["prediction"]
        assert server.predict("lines", "1 2 three").refused(422, "input 1")
        assert (
            prediction(server.call("/predict?model=files", b"1 2 3", {"Content-Type": "application/octet-stream"}))
            == upload["prediction"]
        )
        for name in (str(secret), "../secret.txt", secret.as_uri(), f"{server.url}/health"):
            assert server.predict("files", name).refused(422, "never reads")
        assert server.predict("files", "in data secret.txt").refused(422, "reads no file")
        assert prediction(server.predict("files", "secret.txt")) == zeros["prediction"]

        # While one request holds the model, five rows fill the queue. One of their clients leaves.
        def hold():
            go.unlink(missing_ok=True)
            held = pool.submit(server.predict, "files", "hold" + " " * 100)  # of another size than the quick ones
            wait_until(lambda: server.metric("zoo_running_rows") == 1)
            return held

        for _ in range(8):  # until the server knows that such rows are quick
            server.predict("files", "1 2 3")
        held, before = hold(), [server.metric(f'zoo_batch_rows_{n}{{model="files"}}') for n in ("count", "sum")]
        waiting = [pool.submit(server.predict, "files", text) for text in ("1 2 3", "fault", "0 0 0", "1 2 3")]
        with server.connect(post("/predict?model=files", {"inputs": ["1"]})):
            wait_until(lambda: server.metric("zoo_waiting_rows") == 5)
        turned_away = server.predict("files", "1 2 3")
        assert turned_away.refused(429) and turned_away.headers["retry-after"] == "1"
        time.sleep(0.3)
        go.touch()
        first, fault, second, third = (future.result() for future in waiting)
        assert [upload["prediction"], zeros["prediction"], upload["prediction"]] == list(
            map(prediction, (first, second, third))
        )
        assert fault.refused(500, "KeyError") and b"a secret" not in fault.content and held.result().status == 200
        after = [server.metric(f'zoo_batch_rows_{n}{{model="files"}}') for n in ("count", "sum")]
        assert [after[0] - before[0], after[1] - before[1]] == [2, 1 + 4]

        held, queued = hold(), pool.submit(server.predict, "files", "1 2 3")
        wait_until(lambda: server.metric("zoo_waiting_rows") == 1)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: pool.submit(server.call, "/health").exception() is not None)
        go.touch()
        assert held.result().status == 200 and prediction(queued.result()) == upload["prediction"]
        assert server.process.wait(60) == 0
        log = server.process.stderr.read()
    assert "KeyError: 'a secret'" in log and "Warning" not in log


def test_a_key_guards_all_but_the_health_and_the_page(tiny_run):
    with served(tiny_run("deepfm-criteo").run, env=os.environ | {"ZOO_API_KEY": "sesame"}) as server:
        request = {"inputs": ["1,2,phone,p1"]}
        for headers in ({}, {"Authorization": "Bearer sesam"}, {"X-API-Key": "é"}):
            assert server.call("/predict", request, headers).refused(401, "Bearer")
        for headers in ({"Authorization": "Bearer sesame"}, {"X-API-Key": "sesame"}):
            assert server.call("/predict", request, headers).status == 200
        assert {server.call(path).status for path in ("/metrics", "/models", "/v1/models", "/v2")} == {401}
        ready = [f"/v2/models/tiny-deepfm-criteo{version}/ready" for version in ("", "/versions/1")]
        assert {server.call(path).status for path in ("/", "/health", "/v2/health/ready", *ready)} == {200}
        assert server.call("/predict", request, {"X-API-Key": "sesame", "Host": "models.example"}).status == 200
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0


@pytest.mark.parametrize("flags", [[], ["--precision", "int8"]])
def test_a_packed_file_is_served_in_int8_and_says_so(flags, tiny_run, zoo):
    zoo_core.load(tiny_run("ternarybert").run).export("ternary", "small.bin")
    with served("small.bin", *flags) as server:
        assert server.call("/models").json["models"][0]["precision"] == "int8"
        expected = zoo("predict", "small.bin", "a fine film", *flags, "--json").json
        assert_close(server.predict("small.bin", "a fine film").json, expected, 1e-6)


def test_what_is_wrong_at_the_start_is_said_before_anything_loads(zoo, monkeypatch):
    # It is refused between binding and listening.
    assert zoo("serve", "absent", "--host", "0.0.0.0", "--port", 0).refused("ZOO_API_KEY", "--guarded-elsewhere")
    assert zoo("serve", "a/run", "b/run").refused("NAME=RUN")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert zoo("serve", "absent", "--port", taken.getsockname()[1]).refused("Cannot listen", "--port")
    monkeypatch.setenv("ZOO_API_KEY", "")
    assert zoo("serve", "absent").refused("ZOO_API_KEY", "empty")


def test_a_plugins_own_task_on_one_of_zoos_readers_is_guarded(tiny_run):
    model = zoo_core.load(tiny_run("deepfm-criteo").run)
    assert not ServedModel("ours", model, Path()).guarded
    ours = type(model._run.config.data)
    theirs = type("Theirs", (ours,), {"parse_inputs": lambda self, inputs: inputs})
    assert _declared_kind(object.__new__(theirs)) is None

    class Theirs(type(model._task)):
        __module__ = "helpers"  # the guard lets a task read the files beside its code

        def encode(self, examples, *, labels):
            Path("secret").read_text()

    model._task.__class__ = Theirs
    with pytest.raises(Forbidden):
        ServedModel("theirs", model, Path("uploads")).predict([["1,2,secret,p1"]])
    Theirs.may_open_inputs = False
    assert not ServedModel("declared", model, Path("uploads")).guarded


def test_confined_code_opens_no_connection_process_or_other_file():
    class Reader:
        def parse(self, action):
            yield action()

    Path("assets").mkdir()
    for name in ("assets/own", "other"):
        Path(name).write_text("text")
    Path("assets/link").symlink_to("../other")
    confine(reader := Reader(), ["parse"], [Path("assets")])
    assert list(reader.parse(Path("assets/own").read_text)) == ["text"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for action in (
            Path("other").read_text,
            Path("assets/link").read_text,
            lambda: os.listdir("."),  # noqa: PTH208
            lambda: socket.create_connection(listener.getsockname()),
            lambda: subprocess.run(["true"]),
        ):
            with pytest.raises(Forbidden):
                reader.parse(action)
    assert Path("other").read_text() == "text"


def test_ordinary_text_is_not_taken_for_a_path():
    assert all(map(names_a_place, ["/a", " ~/a", "a/../../b", "..", "s3://a", "file:a", "C:\\a", "7,/a", "a\n/b"]))
    assert not any(map(names_a_place, ["and/or", "Well...", "$5, or 1/2", "Note: fine.", "a [SEP] b", "1,-2"]))
