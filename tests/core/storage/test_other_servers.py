"""Against a stand-in on loopback for a server that, like OBS, lacks S3's later listing and conditional writes."""

import hashlib
import http.server
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from helpers import FIXTURES
from zoo_core import UserError
from zoo_core.runs.stored import open_weights
from zoo_core.storage import lease
from zoo_core.storage.buckets import Place


def etag(content):
    return '"' + hashlib.sha256(content or b"").hexdigest() + '"'


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        key = unquote(url.path).removeprefix("/bucket").strip("/")
        body = objects.get(key) if key else self.listing(dict(parse_qsl(url.query)))
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", len(body or b""))
        self.send_header("ETag", etag(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET

    def do_PUT(self):
        key, objects = self.path.removeprefix("/bucket/"), self.server.objects
        content, status = self.rfile.read(int(self.headers["Content-Length"])), 200
        self.server.before_writing()
        with self.server.writing:
            if {"if-match", "if-none-match"} & set(map(str.lower, self.headers)):
                holds = self.headers["If-Match"] == (etag(objects[key]) if key in objects else None)
                status = self.server.answers_conditions[holds]
            if status == 200:
                objects[key] = content
        self.answer(status)

    def do_DELETE(self):
        self.server.objects.pop(self.path.removeprefix("/bucket/"), None)
        self.answer(204)

    def answer(self, status):
        self.send_response(status)
        self.send_header("Content-Length", 0)
        self.end_headers()

    def listing(self, query):
        after, objects = query.get("marker", "") if self.server.turns_pages else "", self.server.objects
        keys = sorted(key for key in objects if key.startswith(query.get("prefix", "")) and key > after)
        entries = (f"<Contents><Key>{key}</Key><Size>{len(objects[key])}</Size></Contents>" for key in keys[:1000])
        truncated = f"<IsTruncated>{str(len(keys) > 1000).lower()}</IsTruncated>"
        return f"<ListBucketResult>{truncated}{''.join(entries)}</ListBucketResult>".encode()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects, server.turns_pages, server.url = {}, True, f"http://127.0.0.1:{server.server_port}"
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        variables = {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}
        files = {"CONFIG_FILE": str(tmp_path / "config"), "SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials")}
        for name, value in (variables | files | {"EC2_METADATA_DISABLED": "true"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_no_key_is_lost_without_a_continuation_token(server):
    names = [f"{number:04}.jpg" for number in range(2500)]
    server.objects |= {f"photos/{name}": b"x" for name in names} | {"photos-old/a.jpg": b"x"}
    assert list(Place("obs://bucket/photos").listing()) == names
    server.turns_pages = False
    with pytest.raises(UserError, match="only the first objects of obs://bucket/photos"):
        Place("obs://bucket/photos").listing()


@pytest.mark.parametrize(
    "setting", ["endpoint_url = {}", "services = mine\n[services mine]\ns3 =\n  endpoint_url = {}"], ids=["all", "s3"]
)
def test_the_endpoint_may_stand_in_the_config_file(server, setting, monkeypatch):
    server.objects["data/train.csv"] = b"x"
    by_variable = Place("s3://bucket/data").id
    Path("config").write_text(f"[profile work]\n{setting.format(server.url)}\n")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert list(Place("obs://bucket/data").listing()) == ["train.csv"]
    assert Place("s3://bucket/data").id == by_variable  # two servers must not share a copy in the cache
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(UserError, match=r"absent.*AWS_PROFILE"):
        Place("s3://bucket/data")


def test_what_describes_a_weights_file_comes_with_it(server, monkeypatch):
    monkeypatch.setattr("zoo_core.storage.fetching._LARGEST_DESCRIPTION", 100, raising=False)
    wanted = ["labels.txt", "config.json", "tokenizer.json", "vocab.txt", "added_tokens.json", "merges.txt"]
    wanted += ["special_tokens_map.json", "sentencepiece.bpe.model", "modules.json", "1_Pooling/config.json"]
    others = {"older.bin": b"x", "train.json": b"x" * 101, "data/dev.json": b"x"}
    files = {name: name.encode() for name in wanted} | {"net.bin": (FIXTURES / "torch_files/zipped.bin").read_bytes()}
    server.objects |= {f"model/{name}": content for name, content in (files | others).items()}
    weights = open_weights("s3://bucket/model/net.bin")
    assert [name for name in wanted if not weights.file(name)] == [] and "plain" in weights.tensors
    assert weights.file("labels.txt").read_text() == "labels.txt" and not any(map(weights.file, others))


@pytest.mark.parametrize(
    "answers", [(412, 200), (200, 200), (501, 501), (400, 400)], ids=["checked", "ignored", "unknown", "invalid"]
)
@pytest.mark.end_to_end
def test_of_two_commands_that_start_together_one_gets_the_lease_and_keeps_it(server, answers, monkeypatch):
    monkeypatch.setattr(lease, "_RENEWAL", 0.1)
    monkeypatch.setattr(lease, "_SETTLING", 1)
    both_found_none, writes = threading.Barrier(2, timeout=20), iter(range(2))
    server.before_writing = lambda: next(writes, None) is None or both_found_none.wait()
    server.answers_conditions, server.writing = answers, threading.Lock()

    def command(name):
        try:
            with (held := lease.Lease(Place("obs://bucket/run"), ".lease", Path(name))).held():
                first = server.objects["run/.lease"]
                while server.objects["run/.lease"] == first and not held.is_lost:
                    time.sleep(0.02)
                held.renew()
                return "held"
        except UserError as error:
            return str(error).partition(":")[0]

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(command, "ab")) == ["Another command is writing obs", "held"]
    assert server.objects == {}
