"""Against a stand-in for ModelScope on loopback, through its own client, whose source the answers follow."""

import hashlib
import http.server
import json
import socket
import sys
import threading
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
import safetensors.numpy

from foreign_models import MEAN, write_model
from zoo_core import UserError
from zoo_core.runs.stored import open_weights

NAME = "modelscope:someone/model"


def files_with(weight):
    tensors = safetensors.numpy.save({"w": np.array([weight])})
    return {"config.json": b"{}", "more/vocab.txt": b"a\n", "model.safetensors": tensors}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        files = hub.revisions.get(query.get("Revision"))
        if hub.failures:
            self.answer(*hub.failures.pop())
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(403)
        elif files and url.path == "/api/v1/models/someone/model/repo/files":
            listed = [
                {"Path": name, "Type": "blob", "Size": len(body), "Sha256": hashlib.sha256(body).hexdigest()}
                for name, body in files.items()
            ]
            folder = {"Path": "more", "Type": "tree", "Size": 0, "Sha256": ""}
            self.answer(200, json.dumps({"Code": 200, "Data": {"Files": [folder, *listed]}}).encode())
        elif files and url.path == "/api/v1/models/someone/model/repo":
            hub.downloads.append(query["FilePath"])
            self.answer(200, files[query["FilePath"]])
        else:
            self.answer(404)

    def answer(self, status, body=b"{}"):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.revisions = {"master": files_with(1), "v2.0": files_with(2)}
        hub.token, hub.failures, hub.downloads = None, [], []
        monkeypatch.setenv("MODELSCOPE_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("MODELSCOPE_HOME", str(tmp_path / "modelscope"))
        monkeypatch.setenv("MODELSCOPE_CACHE", str(tmp_path / "theirs"))
        monkeypatch.setenv("MODELSCOPE_DOWNLOAD_INTRA_CLOUD", "false")  # or the client asks which cloud it is in
        monkeypatch.delenv("MODELSCOPE_API_TOKEN", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("MODELSCOPE_DOWNLOAD_RETRY_MAX_DELAY_SECONDS", "1")
        monkeypatch.setattr("time.sleep", lambda _: None)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()


@pytest.fixture
def unplug(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield lambda: monkeypatch.setenv("MODELSCOPE_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")


def weight(source=NAME):
    return open_weights(source).tensors["w"].item()


def test_a_name_follows_the_master_branch_and_only_what_changed_is_downloaded_again(hub, capsys):
    assert weight() == 1 and open_weights(NAME).file("more/vocab.txt").read_text() == "a\n"
    assert capsys.readouterr().err.splitlines() == [
        f"Downloading {name} of someone/model from ModelScope." for name in ("model.safetensors", "more/vocab.txt")
    ]
    hub.revisions["master"], hub.downloads = files_with(3), []
    assert [weight(), weight()] == [3, 3] and open_weights(NAME).file("more/vocab.txt")
    assert hub.downloads == ["model.safetensors"]
    assert open_weights(NAME).file("merges.txt") is None and open_weights(NAME).file("more") is None


def test_a_tag_can_be_named():
    assert [weight(f"{NAME}@v2.0"), weight()] == [2, 1]
    with pytest.raises(UserError, match=r"someone/model@v9 \(HTTP 404\).*branch or tag"):
        weight(f"{NAME}@v9")


def test_without_the_hub_the_last_copy_that_has_its_weights_is_used(hub, unplug, capsys):
    weight()
    hub.revisions["master"] = files_with(3)
    assert open_weights(NAME).file("config.json")
    unplug()
    assert weight() == 1 and "Using the downloaded copy" in capsys.readouterr().err
    with pytest.raises(UserError, match="did not supply"):  # the model has one, so it must not pass for absent
        open_weights(NAME).file("more/vocab.txt")


def test_a_file_that_changes_after_the_listing_is_refused_and_not_kept(hub):
    weights, hub.revisions["master"] = open_weights(NAME), files_with(3)
    with pytest.raises(UserError, match="not the one that it listed"):
        weights.file("model.safetensors")
    hub.revisions["master"] = files_with(1)
    assert weight() == 1


def test_a_listed_path_cannot_lead_out_of_the_cache(hub, tmp_path):
    names = "../../../outside.txt", str(tmp_path / "outside.txt")
    hub.revisions["master"] |= dict.fromkeys(names, b"x")
    assert [open_weights(NAME).file(name) for name in names] == [None, None] and hub.downloads == []


def test_a_passing_fault_is_tried_again(hub):
    hub.failures += [(503,), (429,)]
    weights = open_weights(NAME)
    hub.failures += [(503,)]
    assert weights.tensors["w"] == 1 and not hub.failures


def test_a_private_model_names_the_token(hub, monkeypatch):
    hub.token = "the-token"
    with pytest.raises(UserError, match=r"HTTP 403.*private.*MODELSCOPE_API_TOKEN"):
        weight()
    monkeypatch.setenv("MODELSCOPE_API_TOKEN", hub.token)
    assert weight() == 1


def test_a_hub_out_of_reach_names_the_other(hub, unplug):
    hub.failures.append((200, b"<html>Please sign in to the network</html>"))
    for _ in range(2):
        with pytest.raises(UserError, match=r"Check the network.*Hugging Face.*HF_ENDPOINT"):
            weight()
        unplug()


@pytest.mark.parametrize("source", ["modelscope:", "modelscope:model", "modelscope:a/b/c", "modelscope:a/b@"])
def test_a_malformed_name_is_refused(source):
    with pytest.raises(UserError, match="modelscope:OWNER/NAME"):
        open_weights(source)


def test_the_missing_client_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "modelscope_hub", None)
    with pytest.raises(UserError, match="pip install modelscope-hub"):
        weight()


@pytest.mark.end_to_end
def test_a_model_from_there_is_the_model_of_its_folder(hub, zoo, unplug):
    model = Path(write_model("model", MEAN))
    files = {file.relative_to(model).as_posix(): file.read_bytes() for file in model.rglob("*") if file.is_file()}
    hub.revisions["master"] = files
    Path("a.csv").write_text("text,label\n" + "".join(f"the film {n},{n % 2}\n" for n in range(20)))
    options = "--set", "recipe.max_unknown=1", "--set", "train.mode=pynative"
    train = "train", "bert-glue", "--data", "a.csv", "--steps", "2", *options
    for source, out in [(NAME, "hub"), ("model", "folder")]:
        assert zoo("import", "sentence-embedding", source, "--out", f"{out}-imported").status == 0
        assert zoo(*train, "--init-from", source, "--out", f"{out}-trained").status == 0
    unplug()
    for kind in ("imported", "trained"):
        ours, theirs = (zoo("predict", f"{out}-{kind}", "the film", "--json").json for out in ("hub", "folder"))
        assert ours == theirs
    assert NAME in zoo("show", "hub-trained").out
