"""Runs under msrun. Trains each case that the file in argv names, so that one start of the workers serves them all."""

import json
import sys
from pathlib import Path

import zoo_core

for case in json.loads(Path(sys.argv[1]).read_text()):
    zoo_core.train(**case)
