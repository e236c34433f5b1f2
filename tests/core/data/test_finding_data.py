"""From what `--data` names to the files of each split."""

import hashlib
import http.server
import io
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import threading
import zipfile
from functools import partial
from pathlib import Path

import pytest

import zoo_core
from zoo_core import UserError
from zoo_core.data.locate import locate
from zoo_core.data.splits import find_files
from zoo_datasets.text import LabelledText


def folder_of(*names):
    for name in names:
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text("text,label\n")
    return "data"


def found(path, **options):
    return {
        split: [file.name for file in files]
        for split, files in find_files(LabelledText(path=str(path), **options)).items()
    }


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            ["train.json", "dev.json", "test.json", "test1.0.json", "labels.json"],
            {"train": ["train.json"], "dev": ["dev.json"], "test": ["test.json"]},
        ),
        (
            ["Reviews_Train.csv", "reviews-valid.csv", "._Reviews_Train.csv"],
            {"train": ["Reviews_Train.csv"], "dev": ["reviews-valid.csv"]},
        ),
        (
            ["train.tsv", "train.tsv.gz", "dev.tsv", "train.tf_record", "eval.tf_record"],
            {"train": ["train.tsv"], "dev": ["dev.tsv"]},
        ),
        (["train-1.csv", "train-2.csv"], {"train": ["train-1.csv", "train-2.csv"]}),
        (["train/a.csv", "train/b.csv", "val/c.csv"], {"train": ["a.csv", "b.csv"], "dev": ["c.csv"]}),
        (["top/mine.csv", "top/README.txt", "__MACOSX/x"], {"train": ["mine.csv"]}),
        (
            ["train.tsv", "dev_matched.tsv", "dev_mismatched.tsv"],
            {"train": ["train.tsv"], "dev": ["dev_matched.tsv"], "dev_mismatched": ["dev_mismatched.tsv"]},
        ),
        (["train.csv", "dev.tsv"], {"train": ["train.csv"], "dev": ["dev.tsv"]}),
    ],
)
def test_splits_go_by_name(names, expected):
    assert found(folder_of(*names)) == expected


def test_several_training_files_need_one_named():
    folder = folder_of("train.3k.json", "train.full.json", "dev.json")
    with pytest.raises(UserError, match=r"data\.train=FILE"):
        found(folder)
    assert found(folder, train="train.full.json") == {"train": ["train.full.json"], "dev": ["dev.json"]}


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_unpacked(kind):
    archive = shutil.make_archive("archive", kind, ".", folder_of("train.csv", "dev.csv"))
    assert found(archive) == {"train": ["train.csv"], "dev": ["dev.csv"]}
    Path(archive).write_bytes(Path(archive).read_bytes()[:60])
    with pytest.raises(UserError, match="Cannot unpack"):
        locate(archive)


UNPACK = """
import sys
from pathlib import Path
from zoo_core import UserError
from zoo_core.base.archives import unpack
for name in sys.argv[1:]:
    try:
        unpack(Path(f"{name}.tar"), Path("top", name), is_zip=False)
        print("unpacked")
    except UserError as error:
        print("refused", error)
"""


@pytest.mark.parametrize("python", [sys.executable, "/usr/bin/python3"], ids=["running", "system"])
def test_a_tar_archive_cannot_write_outside_its_folder(python):
    """Debian 12's own Python, 3.11.2, is older than tarfile's filters."""
    version = shutil.which(python) and subprocess.check_output([python, "--version"], text=True)
    if not version or not version.startswith(f"Python 3.{sys.version_info.minor}."):
        pytest.skip(f"{python} cannot use the packages of this environment")
    members = {
        "plain": {"name": "a/train.csv", "mode": 0o4777},
        "parent": {"name": "../outside.csv"},
        "link": {"name": "link", "type": tarfile.SYMTYPE, "linkname": ".."},
        "hard": {"name": "hard", "type": tarfile.LNKTYPE, "linkname": "../plain/a/train.csv"},
        "dangling": {"name": "hard", "type": tarfile.LNKTYPE, "linkname": "absent"},
        "pipe": {"name": "pipe", "type": tarfile.FIFOTYPE},
    }
    for name, fields in members.items():
        with tarfile.open(f"{name}.tar", "w") as archive:
            member = tarfile.TarInfo()
            for field, value in fields.items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO())
    packages = [str(Path(zoo_core.__file__).parents[1]), *(path for path in sys.path if path.endswith("-packages"))]
    paths = {"PYTHONPATH": os.pathsep.join(packages)}
    lines = subprocess.check_output([python, "-c", UNPACK, *members], env=os.environ | paths, text=True).splitlines()
    assert [line.split()[0] for line in lines] == ["unpacked", *["refused"] * 5] and "outside" in lines[1]
    (written,) = [path for path in Path("top").rglob("*") if not path.is_dir() or path.is_symlink()]
    assert (written, written.stat().st_mode & 0o7777) == (Path("top/plain/a/train.csv"), 0o755)


class Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, outputfile):
        """While there is a file called `cut`, less is sent than was announced."""
        outputfile.write(source.read(10 if Path(self.directory, "cut").exists() else -1))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_a_download_is_verified_and_made_once(server):
    archive = Path(shutil.make_archive("set", "zip", folder_of("train.csv")))
    checksum = f"sha256:{hashlib.sha256(archive.read_bytes()).hexdigest()}"
    with pytest.raises(UserError, match="wrong checksum"):
        locate(f"{server}/set.zip", "sha256:" + "0" * 64)
    first = locate(f"{server}/set.zip", checksum)
    archive.unlink()
    assert locate(f"{server}/set.zip", checksum) == first and (first / "train.csv").is_file()
    with pytest.raises(UserError, match=r"HTTP 404.*give its path to --data"):
        locate(f"{server}/other.zip")


def test_a_download_that_is_cut_off_is_not_kept_even_without_a_checksum(server):
    Path("train.csv").write_text("text,label\ngood,1\n")
    Path("cut").touch()
    with pytest.raises(UserError, match=r"Cannot download.*give its path to --data"):
        locate(f"{server}/train.csv")
    Path("cut").unlink()
    assert locate(f"{server}/train.csv").read_text() == "text,label\ngood,1\n"


def test_without_a_network_the_message_says_how_to_supply_the_file(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match=r"ConnectionError.*give its path to --data"):
            locate(f"http://127.0.0.1:{deaf.getsockname()[1]}/set.zip")


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_names_in_a_zip_that_does_not_state_their_encoding(encoding):
    name = "小狗/1.txt".encode(encoding)
    with zipfile.ZipFile("plain.zip", "w") as archive:
        archive.writestr("x" * len(name), "miaow")
    Path("a.zip").write_bytes(Path("plain.zip").read_bytes().replace(b"x" * len(name), name))
    if encoding == "utf-8":
        assert (locate("a.zip") / "小狗/1.txt").read_text() == "miaow"
    else:
        with pytest.raises(UserError, match=r"a\.zip are not UTF-8\. Unpack it yourself"):
            locate("a.zip")


def test_copies_of_data_from_memory_are_the_same_data_in_any_run():
    earlier = {"data.path": f"teacher/given-data/{'a' * 32}/data.jsonl", "data.train": ""}
    assert LabelledText(path=f"/scratch/given-data/{'a' * 32}/data.jsonl").names_data_of(earlier)
    assert not LabelledText(path=f"teacher/given-data/{'b' * 32}/data.jsonl").names_data_of(earlier)
    assert not LabelledText().names_data_of({"data.path": "", "data.train": ""})
