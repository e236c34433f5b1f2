"""Times two workers of one core each against one process with both cores, and against PyTorch's DDP over gloo.

python benchmarks/workers.py ../shared/data --torch-python PYTHON_WITH_TORCH_AND_TRANSFORMERS [WORK...]

--also times the workers with one thing taken away. To time a network between them, run `minilm` in a network namespace
whose loopback `tc` limits. `sum` times a bare sum.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import speed
from measuring import cpu_model, parser_for, spread

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WORKS = {
    "bert-tiny": speed.WORKS["bert-tiny"],
    "bert-base": replace(speed.WORKS["bert-base"], steps=4, options=speed.BATCH | {"train.accumulate": 4}),
    "minilm": replace(speed.WORKS["bert-tiny"], steps=21, options=speed.BATCH | {"train.init_from": MINILM}),
    "mobilenetv2": replace(speed.WORKS["mobilenetv2"], options=speed.CPU | speed.BATCH),
}
WITHOUT = ("mpi", "overlap", "sync-batch-norm")


def on_two_workers(request: dict[str, object], without: str = "") -> dict[str, float]:
    programs = Path(sys.executable).parent
    environment = os.environ | {"MS_WORKER_IP": "127.0.0.1", "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--worker_num=2", "--local_worker_num=2", "--join=True", "--tail_worker_log=0"]
        command = ["msrun", *flags, str(Path(__file__).resolve()), without or "nothing"]
        Path(folder, "request.json").write_text(json.dumps(request))
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
        if not (figures := Path(folder, "figures.json")).exists():
            raise SystemExit(done.stdout + done.stderr)
        return json.loads(figures.read_text())


def as_worker(without: str) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[int(os.environ.get("RANK_ID", 0)) :][:1])
    import numpy as np

    import zoo_core
    from zoo_core.runtime import collectives
    from zoo_core.training.step import buckets

    if without == "mpi":
        collectives.installed_library = lambda: None
    if without == "overlap":
        buckets._BUCKET_VALUES = 2**40
    request, figures, group = json.loads(Path("request.json").read_text()), {}, collectives.join("cpu")
    if request:
        request["options"] |= {"train.sync_batch_norm": False} if without == "sync-batch-norm" else {}
        figures["examples_per_second"] = zoo_core.train(**request, out="run").examples_per_second
    for size, repeats in () if request else ((64, 300), (2**23, 30)):
        values, seconds = np.zeros(size // 4, np.float32), []
        for _ in range(repeats):
            began = time.perf_counter()
            (group.mpi.add_up if group.mpi else group.total_of_array)(values)
            seconds.append(time.perf_counter() - began)
        figures[f"{size:,} bytes"] = round(1000 * statistics.median(seconds), 3)
    if group.rank == 0:
        Path("figures.json").write_text(json.dumps(figures))


def ddp_speed(contest: speed.Contest, way: str) -> float:
    folder = contest.folder
    (folder / "store").unlink(missing_ok=True)
    command = [contest.torch_python, speed.HERE / "twins/train.py", folder / "inputs", way, folder / "mark"]
    ranks = [
        subprocess.Popen(
            ["taskset", "-c", str(core), *command],
            env=os.environ | {"RANK": str(rank), "DDP_STORE": str(folder / "store"), "GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        for rank, core in enumerate(sorted(os.sched_getaffinity(0))[:2])
    ]
    return sum(json.loads(rank.communicate()[0])["examples_per_second"] for rank in ranks)


def one_round(name: str, contest: speed.Contest, also: list[str]) -> dict[str, float]:
    request = {"recipe": contest.work.recipe, "options": contest.options}
    found = {"two workers": on_two_workers(request)["examples_per_second"]}
    doubled = "train.accumulate" if "train.accumulate" in contest.options else "train.batch_size"
    found["one process"] = speed.speed(contest.ours(changed={doubled: 2 * contest.options[doubled]}))
    for way in ("dynamic", "grouped") if name == "bert-tiny" else ():
        found[f"DDP, {way}"] = ddp_speed(contest, way)
    return found | {f"without {each}": on_two_workers(request, each)["examples_per_second"] for each in also}


def main() -> None:
    parser = parser_for(__doc__, ["sum", *WORKS])
    parser.add_argument("--also", nargs="+", default=[], choices=WITHOUT)
    args = parser.parse_intermixed_args()

    print(f"{cpu_model()}.\n\n| Work | Two workers against | Ratio (least to most) | Examples a second |")
    print("| --- " * 4 + "|")
    for name in args.works or [*WORKS, "sum"]:
        if name == "sum":
            print(f"\nA sum in ms: MPI {on_two_workers({})}, MindSpore {on_two_workers({}, 'mpi')}", flush=True)
            continue
        with tempfile.TemporaryDirectory() as folder:
            contest = speed.Contest(WORKS[name], args.data.resolve(), Path(folder), args.torch_python)
            rounds = [one_round(name, contest, args.also) for _ in range(args.rounds)]
        for other in list(rounds[0])[1:]:
            both = " / ".join(f"{statistics.median(r[key] for r in rounds):,.1f}" for key in ("two workers", other))
            print(
                f"| {name} | {other} | {spread([r['two workers'] / r[other] for r in rounds])} | {both} |", flush=True
            )


if __name__ == "__main__":
    as_worker(sys.argv[1]) if "MS_ROLE" in os.environ else main()
