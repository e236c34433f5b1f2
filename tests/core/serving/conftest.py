import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo_core
from helpers import FIXTURES
from serving_helpers import served

RECIPES = {
    "text": "bert-glue",
    "vectors": "sentence-embedding",
    "photos": "mobilenetv2-cifar10",
    "table": "deepfm-criteo",
}


@pytest.fixture(scope="package")
def runs(tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("entities")
    rows = [
        {"text": f"{before} {city} {after}", "label": {"city": {city: [[len(before) + 1, len(before) + len(city)]]}}}
        for before in ("we saw", "😀 in", "<b> near", "they left")
        for city in ("paris", "rome", "oslo")
        for after in ("today", "by train", "<i>again</i>")
    ]
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows * 4))
    options = {"preset": "tiny", "steps": 40, "evaluate": False, "options": {"train.mode": "pynative"}}
    entities = zoo_core.train("bert-clue", data=folder / "train.jsonl", out=folder / "run", **options)
    runs = {name: tiny_run(recipe).run for name, recipe in RECIPES.items()} | {"entities": entities.run}
    shops = [
        {"spent": n * 7 % 23 / 2, "tags": f"t{n % 3}|t{3 + n % 2}", "town": f"<b>{n % 4}", "label": f"c{n % 15}"}
        for n in range(150)
    ]
    (folder / "shops.jsonl").write_text("".join(json.dumps(row) + "\n" for row in shops))
    runs["shops"] = zoo_core.train(
        "tabular", data=folder / "shops.jsonl", out=folder / "shops", **options | {"steps": 1}
    ).run
    zipfile.ZipFile(FIXTURES / "encoders.zip").extractall(folder)
    for name, source in (("questions", "distilbert/QuestionAnswering"), ("choices", "roberta/MultipleChoice")):
        runs[name] = zoo_core.import_model("bert-glue", folder / source, out=folder / name).run
    return runs


@pytest.fixture(scope="package")
def server(runs):
    limits = ["--max-rows", 40, "--max-text", 500, "--max-pixels", 100_000, "--max-body", 300_000]
    with served(*(f"{name}={run}" for name, run in runs.items()), *limits) as server:
        yield server


@pytest.fixture
def photo():
    """A JPEG that lies on its side and says so, in photo.jpg as well."""
    pixels = np.random.default_rng(0).integers(256, size=(5, 8, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).resize((240, 150)).save(file := io.BytesIO(), "JPEG", exif=exif)
    Path("photo.jpg").write_bytes(file.getvalue())
    return file.getvalue()
