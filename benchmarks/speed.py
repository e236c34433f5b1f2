"""Runs each recipe and its PyTorch twin in turn, and prints the table of docs/performance.md.

python benchmarks/speed.py ../shared/data --torch-python PYTHON_WITH_TORCH_AND_TRANSFORMERS [WORK...]

--without GROUP... compares zoo with itself on stock operators for each of those groups of kernels instead. The group
`compiler` stands for the system's C compiler. The works in bfloat16 are left out on a CPU that lacks it.
"""

import gzip
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from measuring import Measured, cpu_model, parser_for, run_measured, spread, without

HERE = Path(__file__).parent
ZOO = [sys.executable, "-m", "zoo_core"]
TINY = "google/bert_uncased_L-2_H-128_A-2"


@dataclass(frozen=True)
class Work:
    recipe: str
    data: str
    steps: int
    against: Mapping[str, float]
    """How each twin forms its batches, and the ratio that we aim at."""
    options: Mapping[str, Any] = field(default_factory=dict)
    trained_first: str = ""
    """The recipe of a run that is needed as the teacher, or to be scored. One step is enough to measure speed."""


BATCH = {"train.batch_size": 32}
CPU = {"preset": "cpu"}
PRECISION = "train.precision"
CIFAR = "cifar10-jpeg/*.tar.gz"
WORKS = {
    "bert-base": Work("bert-clue", "tnews", 7, {"dynamic": 1.6, "grouped": 1.05, "limit": 0.8}, BATCH),
    "bert-tiny": Work("bert-glue", "sst-2", 201, {"dynamic": 1.5}, BATCH | {"train.init_from": TINY}),
    "bert-eval": Work("bert-clue", "tnews", 20, {"sorted": 1.05}, BATCH, "bert-clue"),
    "tinybert": Work("tinybert-task", "sst-2", 22, {"dynamic": 1.5}, {"preset": "4l-312"}, "bert-glue"),
    "ternarybert": Work("ternarybert", "sts-b", 7, {"dynamic": 1.5}, {}, "bert-glue"),
    "transformer": Work("transformer-nmt", "multi30k", 16, {"grouped": 1.2}, CPU),
    "chat-lora": Work("chat", "viggo/train.csv", 11, {"grouped": 1.6}, {"data.source": "ref", "data.target": "mr"}),
    "vgg16": Work("vgg16-cifar10", CIFAR, 13, {"channels-last": 1.05}, CPU),
    "mobilenetv2": Work("mobilenetv2-cifar10", CIFAR, 16, {"channels-last": 1.05}, CPU),
    "resnet18": Work(
        "image-classifier",
        "flowers-750/*.tar.gz",
        7,
        {"channels-last": 1.1},
        BATCH | {"model.name": "mindcv", "model.arch": "resnet18", "train.init_from": "scratch"},
    ),
    "dinov2": Work(
        "image-classifier",
        "flowers-750/*.tar.gz",
        9,
        {"transformers": 1.1},
        {"train.batch_size": 8, "data.flip": True, "recipe.fit_head": False},
    ),
    "deepfm": Work(
        "deepfm-criteo",
        "criteo/train.txt*",
        31,
        {"dense": 2},
        {"train.batch_size": 1000, "model.vocab_size": 184_965, "recipe.min_count": 1},
    ),
    "elmo": Work("elmo-lm", "ptb/ptb.valid.txt*", 61, {"same-cell": 1.2}, CPU),
}
IN_BFLOAT16 = {"bert-base": {"autocast": 1.6}, "transformer": {"float32": 1.3}, "vgg16": {"float32": 1.3}}
WORKS |= {
    f"{name}-bfloat16": replace(WORKS[name], against=ways, options={**WORKS[name].options, PRECISION: "bfloat16"})
    for name, ways in IN_BFLOAT16.items()
}


class Contest:
    def __init__(self, work: Work, data: Path, folder: Path, torch_python: str) -> None:
        self.work, self.folder, self.torch_python = work, folder, torch_python
        self.scores = work is WORKS["bert-eval"]
        self.options = {"data.path": str(next(data.glob(self.work.data))), "train.evaluate": False}
        if self.work.trained_first:
            run_measured(self._train(self.work.trained_first, self.options | {"train.steps": 1}, "first"))
            self.options |= {} if self.scores else {"train.teacher": str(folder / "first")}
        self.options |= {**self.work.options, "train.steps": self.work.steps}
        if self.scores:  # the same rows for both, and few enough
            self.options["data.path"] = str(_first_lines(next(data.glob("tnews/dev.*")), 32 * self.work.steps, folder))
        request = json.dumps({"recipe": self.work.recipe, "options": self.options})
        run_measured([sys.executable, str(HERE / "twin_inputs.py"), request, str(folder / "inputs")])

    def ours(self, stock: str = "", changed: Mapping[str, Any] | None = None) -> Measured:
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        command = self._train(self.work.recipe, {**self.options, **(changed or {})}, "run")
        if self.scores:
            command = [*ZOO, "eval", str(self.folder / "first"), "--data", self.options["data.path"], "--json"]
        return run_measured(["env", without(stock), *command], self.folder / "run/metrics.jsonl")

    def theirs(self, way: str) -> Measured:
        inputs, mark = str(self.folder / "inputs"), self.folder / "mark"
        if way == "float32":
            return self.ours(changed={PRECISION: way})
        if way == "limit":  # with whichever matrix product is faster here
            command = [sys.executable, str(HERE / "bert_limit.py"), inputs]
            return max((run_measured(["env", f"ZOO_STOCK={stock}", *command]) for stock in ("", "dense")), key=speed)
        mark.unlink(missing_ok=True)
        return run_measured([self.torch_python, str(HERE / "twins/train.py"), inputs, way, str(mark)], mark)

    def _train(self, recipe: str, options: Mapping[str, Any], out: str) -> list[str]:
        settings = [f"--set={key}={str(value).lower() if value is False else value}" for key, value in options.items()]
        return [*ZOO, "train", recipe, *settings, "--out", str(self.folder / out), "--json"]


def _first_lines(file: Path, count: int, folder: Path) -> Path:
    with (gzip.open if file.suffix == ".gz" else open)(file, "rb") as lines:
        (folder / "rows.json").write_bytes(b"".join(next(lines) for _ in range(count)))
    return folder / "rows.json"


def speed(run: Measured) -> float:
    return json.loads(run.stdout)["examples_per_second"]


def row(name: str, way: str, target: object, ours: Sequence[Measured], theirs: Sequence[Measured]) -> str:
    ratios = [speed(zoo) / speed(other) for zoo, other in zip(ours, theirs, strict=True)]
    cells = [name, way, spread(ratios), target]
    cells.append(" / ".join(f"{statistics.median(map(speed, runs)):,.1f}" for runs in (ours, theirs)))
    cells.append(" / ".join(f"{statistics.median(run.peak_gb for run in runs):.2f}" for runs in (ours, theirs)))
    cells.append(" / ".join(f"{at:.1f}" if (at := runs[-1].seconds_to_mark) else "-" for runs in (ours, theirs)))
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = parser_for(__doc__, WORKS)
    parser.add_argument("--without", nargs="+", metavar="GROUP")
    args = parser.parse_intermixed_args()

    print(f"{cpu_model()}. Pairs are ours / theirs.\n")
    print("| Work | Against | Ratio (least to most) | Target | Examples a second | Peak GB | First step, s |")
    print("| --- " * 7 + "|")
    for name in args.works or WORKS:
        if PRECISION in WORKS[name].options and "avx512_bf16" not in cpu_model():
            print(f"| {name} | not measured: this CPU lacks bfloat16 |")
            continue
        with tempfile.TemporaryDirectory() as folder:
            contest = Contest(WORKS[name], args.data, Path(folder), args.torch_python)
            ways = dict.fromkeys(args.without, "") if args.without else WORKS[name].against
            other = contest.ours if args.without else contest.theirs
            ours, *theirs = zip(*([contest.ours(), *map(other, ways)] for _ in range(args.rounds)), strict=True)
            for (way, target), runs in zip(ways.items(), theirs, strict=True):
                print(row(name, way, target, ours, runs), flush=True)


if __name__ == "__main__":
    main()
