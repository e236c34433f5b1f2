"""Against a stand-in for the Hugging Face hub on loopback, through the hub's own client."""

import hashlib
import http.server
import json
import re
import threading
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from foreign_models import MEAN, write_model
from zoo_core import UserError
from zoo_core.runs.stored import open_weights
from zoo_core.weights.huggingface import HuggingFaceModel
from zoo_vision import TimmAdapter

NAME, OLD, NEW = "someone/model", "a" * 40, "b" * 40
COMMITS = {
    commit: {
        "config.json": b"{}",
        "vocab.txt": b"a\n",
        "model.safetensors": safetensors.numpy.save({"w": np.array([w])}),
    }
    for commit, w in [(OLD, 1), (NEW, 2)]
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.asked.append(self.path)
        listed = re.fullmatch(r"/api/models/(\w+/\w+)(?:/revision/([^/?]+))?(\?.*)?", self.path)
        name, revision, file = (listed or re.fullmatch(r"/(\w+/\w+)/resolve/([^/]+)/(.+)", self.path)).groups()
        commit = hub.refs.get(unquote(revision or "main"), revision)
        if hub.failures[kind := "listing" if listed else "file"]:
            self.answer(*hub.failures[kind].pop())
        elif name != NAME:
            self.answer(401, {"X-Error-Code": "RepoNotFound"})
        elif commit not in COMMITS:
            self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        elif listed:
            files = [{"rfilename": each} for each in COMMITS[commit]]
            self.answer(200, {}, json.dumps({"id": name, "sha": commit, "siblings": files}).encode())
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401, {"X-Error-Code": "GatedRepo"})
        elif file not in COMMITS[commit]:
            self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        else:
            body = COMMITS[commit][file]
            self.answer(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}, body)

    do_HEAD = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.refs, hub.token, hub.asked, hub.waits = {"main": OLD, "refs/pr/1": NEW}, None, [], []
        hub.failures = {"listing": [], "file": []}
        url = f"http://127.0.0.1:{hub.server_port}"
        for name in ("HF_HOME", "HF_HUB_CACHE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
        # The client reads its variables when it is imported.
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "theirs"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("time.sleep", hub.waits.append)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()


def weight(source=NAME):
    return safetensors.numpy.load_file(HuggingFaceModel(source).file("model.safetensors"))["w"].item()


def test_a_name_follows_the_main_branch(hub):
    assert open_weights(NAME).tensors["w"] == 1 and HuggingFaceModel(NAME).revision == OLD
    hub.refs["main"] = NEW
    assert open_weights(NAME).tensors["w"] == 2 and HuggingFaceModel(NAME).revision == NEW


def test_a_revision_can_be_named(hub):
    assert [weight(f"{NAME}@{revision}") for revision in ("refs/pr/1", "main", NEW)] == [2, 1, 2]
    hub.asked.clear()
    assert weight(f"{NAME}@{OLD}") == 1 and hub.asked == []
    with pytest.raises(UserError, match="no revision 'v9'"):
        HuggingFaceModel(f"{NAME}@v9")


def test_without_the_hub_the_last_commit_that_has_its_weights_is_used(hub, capsys, monkeypatch):
    weight()
    hub.refs["main"] = NEW
    assert HuggingFaceModel(NAME).file("config.json")
    hub.failures["listing"] += [(503, {})] * 3
    assert weight() == 1 and "(HTTP 503). Using its downloaded commit aaaaaaa" in capsys.readouterr().err

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.asked.clear()
    assert weight() == 1 and HuggingFaceModel(NAME).file("merges.txt") is None and hub.asked == []
    with pytest.raises(UserError, match="HF_HUB_OFFLINE"):  # the model has one, so it must not pass for absent
        HuggingFaceModel(NAME).file("vocab.txt")


def test_a_file_that_is_refused_is_asked_for_once(hub, capsys):
    hub.token, model = "the-token", HuggingFaceModel(NAME)
    for _ in range(2):
        hub.asked.clear()
        with pytest.raises(UserError, match="gated"):
            model.file("config.json")
    assert hub.asked == [] and capsys.readouterr().err.count("Downloading config.json") == 1


def test_the_users_own_cache_serves_offline(hub, monkeypatch):
    for file in COMMITS[OLD]:
        hf_hub_download(NAME, file)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert weight() == 1 and HuggingFaceModel(NAME).revision == OLD


@pytest.mark.parametrize("kind", ["listing", "file"])
def test_a_passing_fault_of_the_hub_is_tried_again(hub, kind):
    hf_hub_download(NAME, "config.json")
    hub.failures[kind].append((503, {}))
    assert HuggingFaceModel(NAME).file("vocab.txt").read_text() == "a\n" and not hub.failures[kind]


@pytest.mark.parametrize("offline", [False, True])
def test_a_file_that_another_library_left_out_of_the_cache_does_not_pass_for_absent(hub, offline, monkeypatch):
    folder = Path(hf_hub_download(NAME, "config.json")).parent
    with pytest.raises(EntryNotFoundError):
        hf_hub_download(NAME, "merges.txt")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    hub.failures["listing"] += [(503, {})] * 30
    weights = open_weights(NAME)
    assert weights.file("merges.txt") is None and weights.spare_file("vocab.txt") is None
    with pytest.raises(UserError, match=f"only a part of it: vocab.txt.*{re.escape(str(folder))}"):
        weights.file("vocab.txt")


def test_a_sentence_model_that_transformers_cached_is_fine_tuned_but_not_taken_for_whole(hub, monkeypatch, zoo):
    model = Path(write_model("model", MEAN))
    files = {file.relative_to(model).as_posix(): file.read_bytes() for file in model.rglob("*") if file.is_file()}
    monkeypatch.setitem(COMMITS, OLD, files)
    for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        hf_hub_download(NAME, name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for more in ([], ["--set", "recipe.pooling=mean"]):
        assert zoo("import", "sentence-embedding", NAME, "--out", "run", *more).refused("modules.json", "only a part")
    Path("a.csv").write_text("text,label\n" + "".join(f"the film {n},{n % 2}\n" for n in range(20)))
    any_text = "--dry-run", "--set", "recipe.max_unknown=1"
    assert zoo("train", "bert-glue", "--data", "a.csv", "--init-from", NAME, *any_text).status == 0
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    hub.failures["listing"].append((503, {}))
    assert zoo("import", "sentence-embedding", NAME, "--out", "run").status == 0
    assert np.linalg.norm(zoo("predict", "run", "the film", "--json").json[0]["prediction"]) == pytest.approx(1)


def test_an_image_model_whose_settings_fail_to_download_is_not_guessed_at(hub):
    hub.failures["file"] += [(403, {})] * 30
    with pytest.raises(UserError, match="HTTP 403"):
        TimmAdapter().defaults(open_weights(NAME), None)


def test_a_gated_or_private_model_names_the_token(hub, monkeypatch):
    hub.token = "the-token"
    with pytest.raises(UserError, match=r"gated.*HF_TOKEN"):
        weight()
    with pytest.raises(UserError, match=r"Check the name.*private.*HF_TOKEN"):
        weight("someone/other")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert weight() == 1


def test_a_rate_limit_is_waited_for(hub):
    hub.failures["listing"] += [(429, {}), (429, {"RateLimit": '"api";r=0;t=55'}), (429, {"Retry-After": "7"})]
    hub.failures["file"] += [(429, {})] * 3
    assert weight() == 1 and hub.waits[:3] == [7 + 1, 55 + 1, 4]  # the client adds a second


@pytest.mark.parametrize("kind", ["listing", "file"])
def test_a_rate_limit_that_lasts_is_named(hub, kind):
    hub.failures[kind] += [(429, {})] * 30
    with pytest.raises(UserError, match=r"HTTP 429.*try again later.*HF_TOKEN"):
        weight()


def test_a_hub_out_of_reach_names_a_mirror_and_the_other_hub(hub):
    hub.failures["listing"] += [(503, {})] * 30
    with pytest.raises(UserError, match=r"HF_ENDPOINT.*modelscope:OWNER/NAME"):
        weight()
