"""Times prediction in zoo and in ONNX Runtime in turn, from the raw input, and prints the table of docs/performance.md.

python benchmarks/predicting.py ../shared/data --torch-python PYTHON_WITH_TORCH_TRANSFORMERS_AND_ONNXRUNTIME [WORK...]

--keep FOLDER keeps the models there for the next time, since exporting them takes longer than timing them.
The precision `ternary` times a packed file against zoo's own float32.
--without-compiler times zoo against itself on a system that has no C compiler.
"""

import argparse
import gzip
import json
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import cpu_model, parser_for, run_measured, spread, without

HERE = Path(__file__).parent
ZOO = [sys.executable, "-m", "zoo_core"]
ROWS = 640
PRECISIONS = ("float32", "int8", "ternary")
WORKS = {
    "bert-base": ("bert-clue", "tnews", "google-bert/bert-base-chinese"),
    "minilm": ("bert-glue", "sst-2", "sentence-transformers/all-MiniLM-L6-v2"),
    "dinov2": ("image-classifier", "flowers/flower_photos", "facebook/dinov2-small"),
}


def inputs_of(folder: Path) -> list[str]:
    """Texts, or the paths of photos."""
    if (file := next(folder.glob("dev.*"), None)) is None:
        return sorted(str(photo.resolve()) for photo in folder.glob("*/*.jpg"))
    with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8") as lines:
        if ".json" in file.suffixes:
            return [json.loads(line)["sentence"] for line in lines][:ROWS]
        return [line.split("\t")[0] for line in lines][1 : ROWS + 1]


def prepare(name: str, data: Path, folder: Path, torch_python: str | None) -> None:
    """One step of training is enough to measure speed."""
    recipe, rows, weights = WORKS[name]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "inputs.json").write_text(json.dumps(inputs_of(data / rows)))
    if not (folder / "hf").exists():
        options = ["--data", str(data / rows), "--init-from", weights, "--steps", "1", "--no-eval"]
        run_measured([*ZOO, "train", recipe, *options, "--out", str(folder / "run")])
        run_measured([*ZOO, "export", str(folder / "run"), "--format", "huggingface", "--out", str(folder / "hf")])
    if torch_python and not (folder / "int8.onnx").exists():
        run_measured([torch_python, str(HERE / "twins/to_onnx.py"), str(folder)])


def prepare_ternary(name: str, data: Path, folder: Path) -> None:
    if not (folder / "model.ternary").exists():
        options = ["--data", str(data / WORKS[name][1]), "--teacher", str(folder / "run"), "--steps", "1", "--no-eval"]
        run_measured([*ZOO, "train", "ternarybert", *options, "--batch-size", "2", "--out", str(folder / "student")])
        run_measured(
            [*ZOO, "export", str(folder / "student"), "--format", "ternary", "--out", str(folder / "model.ternary")]
        )


def one_round(folder: Path, precision: str, args: argparse.Namespace) -> tuple[dict[str, float], dict[str, float]]:
    if precision == "ternary":
        packed = timed(sys.executable, "zoo", folder / "model.ternary", "default")
        return packed, timed(sys.executable, "zoo", folder / "run", "float32")
    ours = timed(sys.executable, "zoo", folder / "run", precision)
    if args.without_compiler:
        return ours, timed(sys.executable, "zoo", folder / "run", precision, "compiler")
    return ours, timed(args.torch_python, "onnxruntime", folder / f"{precision}.onnx", precision)


def timed(python: str, engine: str, model: Path, precision: str, lacking: str = "") -> dict[str, float]:
    command = ["env", without(lacking), python, str(HERE / "twins/time_predictions.py"), engine, str(model), precision]
    return json.loads(run_measured([*command, str(model.parent / "inputs.json")]).stdout)


def cells(ours: list[dict[str, float]], theirs: list[dict[str, float]], figure: str, power: int) -> list[str]:
    ratios = [(zoo[figure] / other[figure]) ** power for zoo, other in zip(ours, theirs, strict=True)]
    both = " / ".join(f"{statistics.median(run[figure] for run in runs):,.1f}" for runs in (ours, theirs))
    return [both, spread(ratios)]


def main() -> None:
    parser = parser_for(__doc__, WORKS)
    parser.add_argument("--precision", nargs="+", default=PRECISIONS, choices=PRECISIONS)
    parser.add_argument("--without-compiler", action="store_true")
    parser.add_argument("--keep", type=Path)
    args = parser.parse_intermixed_args()

    print(f"{cpu_model()}. Pairs are ours / theirs.\n")
    timings = "One new row, ms | Ratio | One row again, ms | Ratio | Many rows, a second | Ratio"
    print(f"| Work | Precision | {timings} | First answer, s | Model, MB |")
    print("| --- " * 10 + "|")
    with tempfile.TemporaryDirectory() as temporary:
        for name in args.works or WORKS:
            folder = (args.keep or Path(temporary)) / name
            prepare(name, args.data, folder, None if args.without_compiler else args.torch_python)
            precisions = [each for each in args.precision if each != "ternary" or name != "dinov2"]
            if "ternary" in precisions:
                prepare_ternary(name, args.data, folder)
            for precision in precisions if args.rounds else ():
                rounds = [one_round(folder, precision, args) for _ in range(args.rounds)]
                ours, theirs = map(list, zip(*rounds, strict=True))
                row = [name, precision, *cells(ours, theirs, "new_ms", -1), *cells(ours, theirs, "one_ms", -1)]
                row += cells(ours, theirs, "rows_per_second", 1)
                row += [cells(ours, theirs, figure, 1)[0] for figure in ("first_seconds", "model_mb")]
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
