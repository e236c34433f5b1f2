"""Reads each format at one size and at ten times that: the time should grow tenfold, and the memory not at all.

Each reading has a process of its own. It recognises the format and the columns, and then goes through every example.

python benchmarks/readers.py [--only FORMAT...] [--times 1 10]
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
from measuring import cpu_model

import zoo_datasets
from zoo_core import FileDataset
from zoo_core.data.spooling import parsing_once

WORDS = ("Ada", "Byron", "went", "to", "Rome", "on", "day")
TAGS = ("B-PER", "I-PER", "O", "O", "B-LOC", "O", "O", "O")
Writer = Callable[[Path, int], Path]


def sentence(row: int) -> str:
    return f"{' '.join(WORDS)} d{row}"


def tagged(row: int) -> Iterator[tuple[int, str, str]]:
    return zip(range(1, 9), sentence(row).split(), TAGS, strict=True)


def conllu(row: int) -> str:
    return "".join("\t".join([str(number), word, *"_______", f"NE={tag}\n"]) for number, word, tag in tagged(row))


def record(row: int) -> dict[str, Any]:
    return {"user_id": row % 997, "genres": ("A|B", "B", "C|A")[row % 3], "price": row % 89 / 4, "label": row % 2}


def task(row: int) -> str:
    result = {"from_name": "ner", "value": {"start": 0, "end": 9, "labels": ["PER"]}}
    return json.dumps({"data": {"text": sentence(row)}, "annotations": [{"result": [result]}]})


def text(name: str, line: Callable[[int], str], first: str = "", last: str = "") -> Writer:
    def write(folder: Path, rows: int) -> Path:
        with (path := folder / name).open("w", encoding="utf-8") as file:
            file.write(first)
            file.writelines(f"{line(row)}\n" for row in range(rows))
            file.write(last)
        return path

    return write


def parquet(folder: Path, rows: int) -> Path:
    import polars

    polars.DataFrame(map(record, range(rows))).write_parquet(path := folder / "a.parquet", row_group_size=20_000)
    return path


def workbook(folder: Path, rows: int) -> Path:
    import openpyxl

    sheet = (book := openpyxl.Workbook()).active
    for cells in (record(0), *(record(row).values() for row in range(rows))):
        sheet.append(list(cells))
    book.save(path := folder / "a.xlsx")
    return path


def files(name: Callable[[int], str], table: Writer | None = None) -> Writer:
    """An image is not decoded until it is encoded, so any bytes will do."""

    def write(folder: Path, rows: int) -> Path:
        for row in range(rows):
            (path := folder / name(row)).parent.mkdir(exist_ok=True)
            path.write_text(sentence(row))
        return table(folder, rows) if table else folder

    return write


TEXT, TABLE, IMAGES = zoo_datasets.LabelledText, zoo_datasets.Table, zoo_datasets.Images
LISTED = text("a.csv", lambda n: f"{n}.jpg,c{n % 2}", "file,label\n")
FORMATS: dict[str, tuple[type[FileDataset], int, Writer]] = {
    "conll": (TEXT, 6000, text("a.txt", lambda n: "".join(f"{w} {t}\n" for _, w, t in tagged(n)))),
    "conllu": (TEXT, 6000, text("a.conllu", conllu)),
    "tokens": (TEXT, 6000, text("a.jsonl", lambda n: json.dumps({"tokens": sentence(n).split(), "ner_tags": TAGS}))),
    "doccano": (TEXT, 6000, text("a.jsonl", lambda n: json.dumps({"text": sentence(n), "label": [[0, 9, "PER"]]}))),
    "label-studio": (TEXT, 6000, text("a.json", lambda n: f"{task(n)},", "[", f"{task(0)}]")),
    "fasttext": (TEXT, 6000, text("a.txt", lambda n: f"__label__{n % 2} {sentence(n)}")),
    "text-folders": (TEXT, 5000, files(lambda n: f"class{n % 20}/{n}.txt")),
    "sgml": (zoo_datasets.PlainText, 70_000, text("a.sgm", lambda n: f"<seg>{sentence(n)}</seg>", "<doc>\n", "</doc>")),
    "csv": (TABLE, 40_000, text("a.csv", lambda n: ",".join(map(str, record(n).values())), f"{','.join(record(0))}\n")),
    "parquet": (TABLE, 40_000, parquet),
    "xlsx": (TABLE, 6000, workbook),
    "libsvm": (TABLE, 40_000, text("a.txt", lambda n: f"{n % 2} {n % 997}:1 {1000 + n % 89}:1")),
    "libffm": (TABLE, 40_000, text("a.txt", lambda n: f"{n % 2} 0:{n % 997}:1 1:1000:{n % 89 / 4}")),
    "image-names": (IMAGES, 2000, files(lambda n: f"{('cat', 'dog')[n % 2]}.{n}.jpg")),
    "image-table": (IMAGES, 2000, files(lambda n: f"images/{n}.jpg", LISTED)),
}


def write(name: str, folder: Path, rows: int) -> Path:
    return FORMATS[name][2](folder, rows)


@parsing_once()
def read(name: str, path: Path) -> tuple[float, float]:
    """The processor's seconds, and the most megabytes that the process held after any chunk."""
    data, process = FORMATS[name][0](), psutil.Process()
    data.formats()
    began, most = time.process_time(), 0
    data = replace(data, **data.recognise([path]))
    for _ in data.in_chunks(data.read([path], labels=True)):
        memory = process.memory_info()
        most = max(most, memory.rss - memory.shared)
    return time.process_time() - began, most / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="multiples of the usual size")
    args = parser.parse_args()

    print(f"{cpu_model()}\n{'format':13} {'rows':>10} {'seconds':>8} {'MB':>5}")
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name in args.only:
            for rows in (FORMATS[name][1] * times for times in args.times):
                with tempfile.TemporaryDirectory() as folder:
                    seconds, memory = pool.apply(read, (name, pool.apply(write, (name, Path(folder), rows))))
                print(f"{name:13} {rows:10,} {seconds:8.2f} {memory:5.0f}", flush=True)


if __name__ == "__main__":
    main()
