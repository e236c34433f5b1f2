"""Runs under msrun. Trains each case that the file in argv names, so that one start of the workers serves them all."""

import json
import os
import sys
import time
from pathlib import Path

import zoo_core
from zoo_core.runtime import collectives
from zoo_core.training.step import buckets

buckets._BUCKET_VALUES = 500  # so that a tiny network has many
if "--without-mpi" in sys.argv:
    collectives.installed_library = lambda: None


class Pause(zoo_core.Callback):
    def __init__(self, step):
        self.step = step

    def on_step(self, state):
        if state.step == self.step:
            time.sleep(2)  # for the upload of the last checkpoint
            Path("paused").touch()
            while Path("paused").exists():
                time.sleep(0.05)


for case in json.loads(Path(sys.argv[1]).read_text()):
    os.environ["ZOO_STOCK"], pause = case.pop("stock", ""), Pause(case.pop("pause_at", None))
    zoo_core.train(**case, callbacks=[pause])
