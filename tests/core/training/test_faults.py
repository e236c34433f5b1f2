"""Small machines, full disks, and commands that meet."""

import errno
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import zoo_core
from helpers import assert_same_run, steps_saved
from toy_plugin import ToyTask, write_numbers
from zoo_core.base import archives, machine
from zoo_core.data.locate import locate
from zoo_core.runs.computing import explaining_lack_of_memory
from zoo_core.runs.resolve import resolve
from zoo_core.runs.stored import StoredModel


@pytest.mark.end_to_end
def test_a_full_disk_costs_only_the_steps_since_the_last_checkpoint(toy, zoo, monkeypatch):
    import safetensors.numpy

    save = safetensors.numpy.save_file

    def save_until_full(tensors, path):
        if "step-10" in str(path):
            Path(path).write_bytes(b"half")
            raise safetensors.SafetensorError("I/O error: No space left on device (os error 28)")
        save(tensors, path)

    with monkeypatch.context() as patch:
        patch.setattr(safetensors.numpy, "save_file", save_until_full)
        assert zoo("train", "toy", "--out", "run", "--save-every", 5).refused("No space left", "--resume")
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-5"]
    with Path("run/metrics.jsonl").open("a") as log:
        log.write('{"step": 11, "lo')
    zoo_core.train("toy", out="run", resume=True)
    assert_same_run("run", zoo_core.train("toy", out="unbroken").run)


def test_a_folder_that_cannot_be_written_is_refused(toy, zoo, monkeypatch):
    make = Path.mkdir

    def read_only(path, *arguments, **options):
        if path.name == "run":
            raise OSError(errno.EROFS, "Read-only file system")
        make(path, *arguments, **options)

    monkeypatch.setattr(Path, "mkdir", read_only)
    assert zoo("train", "toy", "--out", "run").refused("Read-only", "another --out")


@pytest.mark.end_to_end
def test_a_run_is_scored_while_it_trains_and_removes_checkpoints(toy, monkeypatch):
    zoo_core.train("toy", out="run", save_every=5, stop_after=5, evaluate=False)
    read = StoredModel.read

    def overtaken(stored):
        if stored.step == 5:
            zoo_core.train("toy", out="run", resume=True)
        return read(stored)

    monkeypatch.setattr(StoredModel, "read", overtaken)
    assert zoo_core.load("run").evaluate().step == 20 and steps_saved("run") == [15, 20]


def test_too_little_memory_names_what_to_lower(toy, zoo, monkeypatch):
    monkeypatch.setattr(machine, "memory_limit", lambda: 100)
    monkeypatch.setattr(ToyTask, "collate", lambda *_: {"x": np.empty(2**60, np.uint8)})
    outcome = zoo("train", "toy")
    assert outcome.refused("not enough memory", "--batch-size (8)", "--accumulate") and "alone take" in outcome.err


@pytest.mark.parametrize(
    ("files", "cores"),
    [({"cpu.max": "150000 100000"}, 2), ({"cpu.max": "max 100000"}, 8), ({}, 8),
     ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
     ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8)],
)  # fmt: skip
def test_a_containers_limit_on_cores(files, cores, monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(machine, "cores", lambda: 8)
    Path("cpu").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    assert machine.core_quota() == cores


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_that_grows_too_much_is_refused(kind, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 1000)
    Path("data").mkdir()
    Path("data/train.txt").write_bytes(bytes(10**6))
    with pytest.raises(zoo_core.UserError, match="200 times"):
        locate(shutil.make_archive("bomb", kind, "data"))


def test_names_in_a_zip_as_macos_and_powershell_write_them():
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.writestr("train\\___\\a.jpg", "")
    Path("photos.zip").write_bytes(Path("photos.zip").read_bytes().replace(b"___", "猫".encode()))
    assert (locate("photos.zip") / "train" / "猫" / "a.jpg").is_file()


def test_dev_rows_that_stand_in_train_are_counted(toy, zoo):
    lines = write_numbers(Path("train.txt"), 30).read_text().splitlines()
    Path("dev.txt").write_text("\n".join([lines[3], lines[3], "1 2 3 4", lines[29], "2 1 3 4"]))
    assert "3 of the 5 dev rows also stand in train" in zoo("train", "toy", "--data", ".", "--dry-run").err


def test_a_text_under_another_label_and_a_class_that_a_split_lacks(zoo):
    Path("train.csv").write_text("text,label\ngood film,yes\nbad film,no\nsome film,maybe\n")
    Path("dev.csv").write_text("text,label\ngood film,no\nfilm good,yes\n")
    said = zoo("train", "bert-glue", "--data", ".", "--preset", "tiny", "--dry-run").err
    assert "1 of the 2 dev rows" in said and "dev has no row with the label maybe" in said


def test_the_advice_on_memory_gives_the_length_of_the_sequences():
    config = resolve("bert-glue", [{"preset": "tiny", "data.max_length": 77, "train.batch_size": 9}])
    with (
        pytest.raises(zoo_core.UserError, match=r"size \(9\).*max_length \(77\)"),
        explaining_lack_of_memory(config),
    ):
        raise RuntimeError("std::bad_alloc")


def test_paths_with_spaces_and_chinese_characters(zoo, monkeypatch):
    (folder := Path("我的 O'Neil (2)").absolute()).mkdir()
    monkeypatch.setenv("ZOO_CACHE", str(folder / "缓 存"))
    (data := folder / "点 击.csv").write_text("click,city\n" + "1,北京\n0,上海\n" * 10, encoding="utf-8")
    quick = ("--preset", "tiny", "--steps", 1, "--batch-size", 4, "--set", "train.mode=pynative")
    assert zoo("train", "deepfm-criteo", "--data", data, *quick, "--out", folder / "结 果", "--json").json["n"] == 2
    assert zoo("eval", folder / "结 果", "--json").json["n"] == 2


def test_a_record_that_lacks_a_key_is_named(zoo, tiny_run):
    record = Path(shutil.copytree(tiny_run("bert-glue").run, "run"), "run.json")
    record.write_text(record.read_text().replace('"packages"', '"qackages"'))
    assert zoo("eval", "run").refused("run.json is damaged", "packages")


def test_a_dev_split_without_clicks(zoo):
    Path("train.csv").write_text("click,site\n" + "1,a\n0,b\n" * 5)
    Path("dev.csv").write_text("click,site\n0,c\n0,d\n")
    said = zoo("train", "deepfm-criteo", "--data", ".", "--preset", "tiny", "--dry-run").err
    assert "Every dev row has the label 0" in said and "Every train" not in said
