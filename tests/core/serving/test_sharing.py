"""Heavy requests and careless clients beside a small request, at the default limits. Order is checked, never speed."""

import base64
import gzip
import io
import json
import os
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo_core
from helpers import ZOO, assert_close
from serving_helpers import Server, post, served, wait_until
from zoo_datasets.images.pixels import as_rgb

pytestmark = pytest.mark.end_to_end

GZIP = {"Content-Encoding": "gzip"}
# The real command. A text with "slow" in it takes long, and some steps are logged and can be held.
STEERED = """
import os, sys, time
import zoo_core
from zoo_core.cli.main import main

def step(name):
    with open(os.path.join(os.environ["STEPS"], "log"), "a") as log:
        print(name, file=log)
    while os.path.exists(os.path.join(os.environ["STEPS"], "hold-" + name)):
        time.sleep(0.01)

def before(owner, method, action):
    usual = getattr(owner, method)
    setattr(owner, method, lambda *given, **named: (action(*given), usual(*given, **named))[1])

def steer(run):
    step("load")
    from zoo_datasets.images import pixels
    from zoo_text.heads.classification import Classification
    from zoo_text.heads.questions import Questions
    if not hasattr(pixels, "steered"):
        pixels.steered = True
        before(pixels, "decode", lambda file, *rest: len(file) > 3000 and step("decode"))
        before(Classification, "encode", lambda task, rows: [time.sleep(0.05) for row in rows if "slow" in row.text])
        before(zoo_core.Compiled, "__call__", lambda *given: step("forward"))
        before(Questions, "decode", lambda *given: step("answer"))

before(zoo_core, "load", steer)
sys.exit(main())
"""


class Steps:
    def __init__(self, folder):
        self.folder = folder
        self.command = [ZOO[0], "-P", "-c", STEERED]
        self.environment = os.environ | {"STEPS": str(folder)}
        (folder / "log").touch()

    def taken(self):
        return (self.folder / "log").read_text().split()

    @contextmanager
    def held(self, name):
        (self.folder / "log").write_text("")
        (hold := self.folder / f"hold-{name}").touch()
        try:
            yield
        finally:
            hold.unlink()


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return Steps(tmp_path_factory.mktemp("steps"))


@pytest.fixture(scope="module")
def roomy(runs, steps):
    named = [f"{name}={runs[name]}" for name in ("text", "vectors", "questions", "photos", "table")]
    with served(*named, program=steps.command, env=steps.environment) as server:
        yield server


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def rows_done(server, model):
    return server.metric(f'zoo_batch_rows_sum{{model="{model}"}}')


def is_idle(server):
    return server.metric("zoo_waiting_rows") == server.metric("zoo_running_rows") == 0


def peak_memory(server):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])


def test_a_small_request_that_would_swell_is_refused_before_it_does(roomy):
    lists = b'{"model": "text", "inputs": [[' + b"[]," * 10**7 + b"[]]]}"
    tensor = {"name": "x", "datatype": "BOOL", "parameters": {"binary_data_size": 2**22}}
    deep = json.dumps({"inputs": [tensor | {"shape": [1, 2**22, 1, 1, 1]}]}).encode()
    many = json.dumps({"inputs": [tensor | {"name": f"x{n}", "shape": [2048, 2048]} for n in range(7)]}).encode()
    row = {"name": "row", "datatype": "BYTES", "shape": [1], "data": ['{"a": [' + "[]," * 10**7 + "[]]}"]}
    before = peak_memory(roomy)
    for path, head, rest in (
        ("/predict", lists, b""),
        ("/v2/models/table/infer", deep, bytes(2**22)),
        ("/v2/models/table/infer", many, bytes(7 * 2**22)),
        ("/v2/models/table/infer", json.dumps({"inputs": [row]}).encode(), b""),
    ):
        headers = GZIP | {"Inference-Header-Content-Length": str(len(head))}
        assert roomy.call(path, gzip.compress(head + rest, 1), headers).refused(413, "4,194,304")
    assert peak_memory(roomy) - before < 400e6


def test_one_input_cannot_hold_a_whole_body_of_text(roomy):
    assert roomy.predict("text", ["a" * 50_000] * 5).refused(413, "input 1", "200,000 characters")


def test_the_most_rows_get_their_answers_in_order_and_their_errors_by_number(roomy, runs):
    rows = [{"price": n / 7, "visits": n % 9, "device": "phone", "product": "," * 3000} for n in range(2048)]
    rows[0]["product"] = "books"  # or the request would be refused as unlike the training rows
    assert_close(roomy.predict("table", *rows).json, zoo_core.load(runs["table"]).predict(rows), 1e-5)
    rows[1999] = {"price": 1}
    assert roomy.predict("table", *rows).refused(422, "input 2000 lacks")

    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "PNG")
    answers = roomy.predict("photos", *[base64.b64encode(file.getvalue()).decode()] * 300).json
    assert [answer["input"] for answer in answers] == [f"input {n + 1}" for n in range(300)]

    texts = {"name": "text", "datatype": "BYTES", "shape": [2048], "data": ["a", "fine film"] * 1024}
    vectors = roomy.call("/v2/models/vectors/infer", {"inputs": [texts]}).json["outputs"][0]
    two = [answer["prediction"] for answer in roomy.predict("vectors", "a", "fine film").json]
    np.testing.assert_allclose(np.reshape(vectors["data"], vectors["shape"]), two * 1024, atol=1e-5)
    assert roomy.call("/v1/embeddings", {"model": "vectors", "input": ["a"] * 300}).json["usage"]["total_tokens"] == 900


def test_small_requests_pass_heavy_ones_whose_work_ends_when_their_clients_leave(roomy):
    heavy, before = post("/predict?model=text", {"inputs": ["slow " * 200] * 2048}), rows_done(roomy, "text")
    with roomy.connect(heavy), roomy.connect(heavy):
        wait_until(lambda: roomy.metric("zoo_waiting_rows") > 2048 and rows_done(roomy, "text") > before)
        assert roomy.predict("text", "a").status == roomy.predict("vectors", *["a"] * 100).status == 200
        assert roomy.metric("zoo_waiting_rows") > 2048
        assert roomy.predict("vectors", *["a"] * 2048).refused(429)
    wait_until(lambda: is_idle(roomy))
    assert rows_done(roomy, "text") - before < 2048


def test_a_small_request_is_answered_between_the_windows_of_one_long_text(roomy, steps, pool):
    asked = [["who was it ?", "it was ada and not bob . " * times] for times in (200, 1)]
    alone = [roomy.predict("questions", pair).json for pair in asked]
    with steps.held("forward"):
        long = pool.submit(roomy.predict, "questions", asked[0])
        wait_until(steps.taken)
        short = pool.submit(roomy.predict, "questions", asked[1])
        wait_until(lambda: roomy.metric("zoo_waiting_rows") == 1)
    assert [long.result().json, short.result().json] == alone
    assert steps.taken()[:5] == ["forward", "forward", "answer", "forward", "forward"]


def test_the_windows_of_a_long_text_end_when_its_client_leaves(roomy, steps):
    left, before = 'zoo_requests_total{route="/predict",status="499"}', rows_done(roomy, "questions")
    earlier = roomy.metric(left)
    with steps.held("forward"):
        with roomy.connect(post("/predict?model=questions", {"inputs": [["who ?", "it was ada . " * 3000]]})):
            wait_until(steps.taken)
        time.sleep(0.3)  # the server asks after a client only once it has waited
    wait_until(lambda: roomy.metric(left) > earlier or rows_done(roomy, "questions") > before)
    assert steps.taken() == ["forward"]
    assert roomy.predict("questions", ["who ?", "ada"]).status == 200


def test_others_are_answered_while_a_large_image_is_decoded(roomy, steps, pool):
    Image.new("RGB", (2000, 1000), "red").save(file := io.BytesIO(), "JPEG")
    with steps.held("decode"):
        large = pool.submit(roomy.call, "/predict?model=photos", file.getvalue(), {"Content-Type": "image/jpeg"})
        wait_until(steps.taken)
        assert pool.submit(roomy.predict, "text", "a").result(30).status == 200
    assert large.result().json[0]["input"] == "input 1"
    cut = roomy.call("/predict?model=photos", file.getvalue()[:9000], {"Content-Type": "image/jpeg"})
    assert cut.refused(422, "input 1")


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_large_transparent_image_is_put_on_white_in_strips_with_the_same_result(mode, monkeypatch):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(700, 900, 4), dtype=np.uint8)).convert(mode)
    composite, heights = Image.alpha_composite, []
    whole = composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    monkeypatch.setattr(Image, "alpha_composite", lambda *both: heights.append(both[0].height) or composite(*both))
    assert as_rgb(image, np.max).tobytes() == whole.tobytes() and max(heights) < 700


def test_stalled_uploads_lose_their_room_to_others(server):
    stalled = post("/predict?model=text", b" " * 299_000, missing=1)
    medium = b'{"inputs": ["a"]}' + b" " * 100_000
    with ExitStack() as stack:
        connections = [stack.enter_context(server.connect(stalled)) for _ in range(8)]
        for _ in range(20):  # by the last of these the server has read them all
            assert server.predict("text", "a").status == 200
        assert server.call("/predict?model=text", medium[:16_000]).status == 200
        wait_until(lambda: server.call("/predict?model=text", medium).status == 200)
        assert b"needed its room" in b"".join(iter(lambda: connections[0].recv(1), b"}"))


def is_closed(connection):
    """It sends a byte and reads none, so that the client makes no progress."""
    try:
        connection.send(b"a")
    except ConnectionError:
        return True
    return False


UNREAD = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n" * 1000  # more in answers than the system buffers


def test_idle_half_sent_and_unread_connections_are_closed_but_not_one_that_waits_for_a_model(runs, steps, pool):
    with served(runs["text"], "--max-idle", 1, program=steps.command, env=steps.environment) as server:
        with steps.held("forward"):
            waiting = pool.submit(server.predict, None, "a")
            wait_until(steps.taken)
            with server.connect() as idle, server.connect(b"GET /") as half, server.connect(UNREAD) as unread:
                assert idle.recv(1) == b""
                wait_until(lambda: is_closed(half) and is_closed(unread))
        assert waiting.result().status == 200


def test_sigterm_answers_what_was_accepted_and_ends_whatever_other_clients_do(runs, steps, pool):
    with served(runs["text"], program=steps.command, env=steps.environment) as server, ExitStack() as stack:
        with steps.held("forward"):
            waiting = pool.submit(server.predict, None, "a")
            for sent in (UNREAD, b"GET /"):
                stack.enter_context(server.connect(sent))
            uploading = stack.enter_context(server.connect(post("/predict", b"{", missing=10**6)))
            answered = 'zoo_requests_total{route="/",status="200"}'
            wait_until(lambda: steps.taken() and 0 < server.metric(answered) == server.metric(answered))
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: is_closed(uploading))
        assert waiting.result().status == 200 and server.process.wait(30) == 0


def test_while_it_loads_it_is_alive_and_not_ready_holds_its_port_and_can_be_stopped(steps, zoo):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server, command = Server(f"http://127.0.0.1:{port}"), [*steps.command, "serve", "slow", "--port", str(port)]
    with steps.held("load"), subprocess.Popen(command, env=steps.environment | {"ZOO_API_KEY": "sesame"}) as process:
        try:
            wait_until(steps.taken)
            assert zoo("serve", "absent", "--port", port).refused("Cannot listen")
            assert server.call("/v2/health/live").json == {"live": True}
            for path in ("/health", "/v2/health/ready", "/v2/models/slow/ready"):
                assert server.call(path).refused(503, "loading")
            assert server.call("/predict", {"inputs": ["a"]}, {"X-API-Key": "sesame"}).refused(503, "loading")
            process.terminate()
            assert process.wait(30) == 128 + signal.SIGTERM
        finally:
            process.kill()


def test_a_model_that_cannot_be_loaded_ends_the_server(zoo):
    assert zoo("serve", "absent", "--port", 0).refused("absent")
