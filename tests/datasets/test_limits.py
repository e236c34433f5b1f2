"""The limits that docs/data.md states, at their true values."""

import gzip
import io
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest
from PIL import Image

from zoo_core import Labels, UserError, binary_tables, text_files
from zoo_core.base import archives
from zoo_core.config.layers import read_layer
from zoo_core.data.locate import locate
from zoo_datasets import Images, LabelledText


def test_a_line_that_is_too_long():
    Path("a.txt.gz").write_bytes(gzip.compress(b"a" * 16_000_000 + b"\n\n" + b"a" * 17_000_000, 1))
    lines = text_files.read_lines(Path("a.txt.gz"))
    assert [len(next(lines)), len(next(lines))] == [16_000_000, 0]
    with pytest.raises(UserError, match="line 3: longer than"):
        next(lines)


def test_nesting():
    def nested(depth):
        return "[" * depth + "]" * depth

    assert str(text_files.parse_json(f"[[], {nested(99)}]", Path())) == f"[[], {nested(99)}]"
    for depth in (100, 100_000):
        Path("a.jsonl").write_text(f'{{"text": "a", "label": 1}}\n{{"text": {nested(depth)}, "label": 0}}')
        with pytest.raises(UserError, match="line 2: JSON with over 100 levels"):
            LabelledText().recognise([Path("a.jsonl")])
        Path("a.json").write_text(f'[{{"text": "a", "label": 1}},\n{{"text": {nested(depth)}, "label": 0}}]')
        with pytest.raises(UserError, match="line 2: JSON with over 100 levels"):
            LabelledText().recognise([Path("a.json")])
    Path("a.toml").write_text(f"a = {nested(100_000)}")
    with pytest.raises(UserError, match="too deep"):
        read_layer(Path("a.toml"))


def test_too_many_classes():
    with pytest.raises(UserError, match=r"100,001 distinct labels"):
        Labels.learn(range(100_001), "train.csv")


def test_an_image_with_too_many_pixels_is_refused_by_its_header():
    Image.new("1", (1, 1)).save(file := io.BytesIO(), "PNG")
    raw = file.getvalue()
    header = b"IHDR" + struct.pack(">II", 13_400, 13_400) + raw[24:29]
    Path("huge.png").write_bytes(raw[:12] + header + struct.pack(">I", zlib.crc32(header)) + raw[33:])
    with pytest.raises(UserError, match=r"huge\.png.*179560000 pixels"):
        next(Images().parse_inputs(["huge.png"])).open()


def test_an_archive_with_too_many_files_and_a_workbook_that_grows_too_much(monkeypatch):
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("one", bytes(10**6))
        archive.writestr("two", "")
    with monkeypatch.context() as patch, pytest.raises(UserError, match="over 1 files"):
        patch.setattr(archives, "MAX_FILES", 1)
        locate("a.zip")
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 1000)
    with pytest.raises(UserError, match="200 times"):
        next(binary_tables.sheet_rows(Path("a.zip").rename("a.xlsx")))


def test_neither_a_zip_nor_a_link_leads_outside(tmp_path):
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name in ("../up.csv", "..\\back.csv", f"{tmp_path}/absolute.csv"):
            archive.writestr(name, "")
    folder = locate("a.zip")
    assert sorted(path.name for path in folder.rglob("*.csv")) == ["absolute.csv", "back.csv", "up.csv"]
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open("a.tar", "w") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link/through.csv"))
    with pytest.raises(UserError, match="Cannot unpack"):
        locate("a.tar")
    assert sorted(path.name for path in Path().iterdir()) == ["a.tar", "a.zip"]


def test_labels_and_texts_stay_text_in_the_terminal(zoo):
    Path("a.csv").write_text("text,label\n" + "one,[/red]\ntwo,\x1b[2Jb\n" * 2)
    said = zoo("train", "bert-glue", "--data", "a.csv", "--preset", "tiny", "--dry-run").err
    assert "[/red] (2)" in said and "\\x1b[2Jb (2)" in said and "\x1b" not in said


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", ["transformer-nmt", "plato-dialog"])
def test_sources_and_contexts_that_are_cut_are_counted_and_marked(recipe, tiny_run, zoo):
    done = zoo("predict", tiny_run(recipe).run, "the dog " * 300, "the dog", "--json")
    assert [answer.get("truncated") for answer in done.json] == [True, None]
    assert done.err.count("1 of 2 rows were cut") == 1
