"""Kills a run at random moments, again and again, and compares its end with that of an unbroken run.

python benchmarks/kills.py

The kills fall on encoding, compiling, training, evaluating and saving. Each try is a fork, to spare the imports.
"""

import argparse
import filecmp
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import zoo_core

STEPS = 4000


def start(out: Path) -> int:
    if pid := os.fork():
        return pid
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        zoo_core.train("deepfm-criteo", preset="tiny", steps=STEPS, save_every=5, eval_every=200, out=out, resume=True)
    except BaseException as error:
        print(repr(error), flush=True)
        os._exit(1)
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    kills, rng, moments = parser.parse_args().kills, random.Random(0), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ZOO_CACHE"] = f"{folder}/cache"
        zoo_core.metrics.binary([0, 1], [0, 1])  # imports what the forks need
        zoo_core.train  # noqa: B018
        killed, unbroken = Path(folder, "killed"), Path(folder, "unbroken")
        log = killed / "metrics.jsonl"
        for number in range(kills):
            if number % 4 == 0:
                shutil.rmtree(f"{folder}/cache/encoded", ignore_errors=True)
            last, pid = sorted(killed.glob("checkpoints/step-*")), start(killed)
            while number % 2 and sorted(killed.glob("checkpoints/step-*")) == last:
                assert os.waitpid(pid, os.WNOHANG) == (0, 0), "the run ended before its kill"
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.3 if number % 2 else 1.0))
            os.kill(pid, signal.SIGKILL)
            assert os.WIFSIGNALED(os.waitpid(pid, 0)[1]), "the run ended before its kill"
            saving = any(killed.glob("checkpoints/.*"))
            moments["starting" if number % 2 == 0 else "saving" if saving else "training"] += 1
        for out in (killed, unbroken):
            assert os.waitpid(start(out), 0)[1] == 0
        files = [log.name, *(f"checkpoints/step-{STEPS}/{name}.safetensors" for name in ("weights", "state"))]
        same = filecmp.cmpfiles(killed, unbroken, files, shallow=False)[0] == files
    print(
        f"{kills} kills, while {dict(moments)}: the weights, state and log are {'the same' if same else 'DIFFERENT'}."
    )
    raise SystemExit(not same)


if __name__ == "__main__":
    main()
