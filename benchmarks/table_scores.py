"""The test error of `tabular` on public tables, with only the label set, beside CatBoost's and LightGBM's.

python benchmarks/table_scores.py DATA_FOLDER --peer-python PYTHON_WITH_CATBOOST_LIGHTGBM_AND_PANDAS [TABLE...]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from measuring import cpu_model, run_measured

TABLES = {
    "titanic": ("survived", "auc"),
    "credit": ("default", "auc"),
    "churn": ("Exited", "auc"),
    "letters": ("letter", "loss"),
    "insurance": ("charges", "rmse"),
    "concrete": ("strength", "rmse"),
    "ames": ("SalePrice", "rmse"),
    "taxis": ("fare", "rmse"),
}
ERRORS = {"auc": "1 - AUC", "loss": "Log loss", "rmse": "RMSE"}


def ours(folder: Path, label: str, metric: str, seed: int) -> tuple[float, float]:
    """The error and the seconds of the whole command."""
    with tempfile.TemporaryDirectory() as out:
        flags = ["--data", str(folder), "--set", f"data.label={label}", "--seed", str(seed), "--out", out, "--json"]
        measured = run_measured([sys.executable, "-m", "zoo_core", "train", "tabular", *flags])
    score = json.loads(measured.stdout)["metrics"][metric]
    return 1 - score if metric == "auc" else score, measured.seconds


def theirs(python: str, library: str, folder: Path, label: str, metric: str) -> tuple[float, float]:
    script = Path(__file__).parent / "twins" / "boosting.py"
    measured = run_measured([python, str(script), library, str(folder), label, metric])
    return float(measured.stdout), measured.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"some of {', '.join(TABLES)}; all by default")
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--seed", type=int, default=0, help="zoo's")
    args = parser.parse_intermixed_args()
    print(cpu_model())
    print("| Table | Error | zoo | CatBoost | LightGBM | zoo over CatBoost | Seconds: zoo, CatBoost, LightGBM |")
    ratios = []
    for name in args.tables or TABLES:
        task = args.data / "tables" / name, *TABLES[name]
        peers = [theirs(args.peer_python, library, *task) for library in ("catboost", "lightgbm")]
        errors, seconds = zip(ours(*task, args.seed), *peers, strict=True)
        ratios.append(errors[0] / errors[1])
        shown = " | ".join(f"{error:,.0f}" if error > 100 else f"{error:.3f}" for error in errors)
        times = ", ".join(f"{each:.0f}" for each in seconds)
        print(f"| `{name}` | {ERRORS[task[2]]} | {shown} | {ratios[-1]:.2f} | {times} |", flush=True)
    print(f"The geometric mean of the ratios is {geometric_mean(ratios):.3f}.")


if __name__ == "__main__":
    main()
