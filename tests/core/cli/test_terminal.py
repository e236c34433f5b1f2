"""What a real process shows and writes."""

import contextlib
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from helpers import ZOO, code_blocks, zoo_process

pytestmark = pytest.mark.end_to_end

UNREACHABLE = "http://127.0.0.1:9"


def without_figures(line):
    """Those that depend on the processor: decimals, the curve, and which step was best."""
    return re.sub(r"\d*\.\d+|step \d+|[ ▁-█]", "", line)


def test_the_demo_learns_offline_without_noise_and_writes_only_its_run_and_cache(tmp_path):
    for name in ("home", "work", "temp"):
        Path(name).mkdir()
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("GLOG", "MS_", "XDG", "ZOO", "HF_"))
    }
    isolated = {
        "HOME": str(tmp_path / "home"),
        "TMPDIR": str(tmp_path / "temp"),
        "HF_ENDPOINT": UNREACHABLE,
        "LC_ALL": "C",
    }
    done = zoo_process(
        "train",
        "bert-glue",
        "--out",
        "demo",
        "--json",
        cwd="work",
        env=kept | isolated | {"ZOO_CACHE": str(tmp_path / "cache")},
    )
    assert done.json["demo"] and done.json["metrics"]["accuracy"] > 0.9
    lines = done.err.splitlines()
    assert "zoo train bert-glue --data sst-2" in lines[0] and lines[-1] == lines[0]
    ours = r"This is a demo|Format of|Task:|Starting|2 labels|The positive label|train:|dev:|Training|step \d"
    ours += r"|At this speed|Result"
    ours += r"|The run is|Loss over|[ \d.e-]{10} \||Trained to|The best checkpoint|95% intervals"
    assert [line for line in lines if not re.match(ours, line)] == []
    command, *shown = next(iter(code_blocks("README.md", "console").values())).splitlines()
    command = command.replace("pip install . && ", "")
    printed = iter(map(without_figures, lines))
    assert command == "$ zoo train bert-glue --out demo"
    assert [line for line in shown if line != "..." and without_figures(line) not in printed] == []
    assert [path.name for path in Path("work").iterdir()] == ["demo"]
    assert [*Path("home").iterdir(), *Path("temp").iterdir()] == []


def test_a_terminal_gets_a_live_display(toy):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [*ZOO, "train", "toy", "--steps", "300"], stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # Linux ends a terminal with an error
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert process.returncode == 0
    assert re.search(r"Training.*━.*/300.*loss \d.*lr \d.*ex/s.*left", shown.decode())
    assert b"step 150/300" not in shown
