"""Windows and macOS, by simulation. MindSpore runs no custom operator there, so all runs on the fallbacks."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from helpers import ROOT, losses

pytestmark = [pytest.mark.end_to_end, pytest.mark.skipif(sys.platform != "linux", reason="the simulation needs Linux")]
TINY = ["--preset", "tiny", "--steps", "4", "--set", "train.mode=pynative"]
COMMANDS = [
    ["train", "bert-clue", *TINY, "--out", "run", "--stop-after", "2"],
    ["train", "bert-clue", "--out", "run", "--resume"],
    ["eval", "run"],
    ["predict", "run", "比赛", "--precision", "int8"],
    ["report", "run"],
    ["export", "run", "--format", "huggingface", "--out", "exported"],
    ["train", "chat", *TINY, "--out", "chat"],
    ["predict", "chat", "hello"],
    ["train", "tabular", *TINY, "--out", "table"],
    ["doctor"],
]


@pytest.mark.parametrize("system", ["Windows", pytest.param("Darwin", marks=pytest.mark.slow)])
def test_zoo_works_without_what_only_linux_has(system, zoo, private_cache):
    commands = json.dumps([*COMMANDS, ["train", "bert-clue", "--workers", "2", "--out", "shared"]])
    program = [sys.executable, "-X", "warn_default_encoding", ROOT / "tests/other_system.py", system, commands]
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcome = json.loads(Path("outcome.json").read_text())
    assert outcome == {"statuses": [0] * len(COMMANDS) + [2], "faults": []}, done.stderr
    assert "custom operators only on Linux" in done.stderr and "several workers only on Linux" in done.stderr
    zoo("train", "bert-clue", *TINY, "--out", "fused")
    np.testing.assert_allclose(losses("run"), losses("fused"), 0.02)
