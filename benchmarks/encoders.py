"""Prints how many tokens a second each encoder fine-tunes on. Every row is cut to the same number of tokens.

python benchmarks/encoders.py [WEIGHTS...]
"""

import json
import sys
import tempfile
from pathlib import Path

from measuring import cpu_model, run_measured

BASE_MODELS = ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"]
TOKENS, BATCH, STEPS = 32, 32, 5


def tokens_per_second(weights: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        rows = [{"text": f"Review {n}: {'the film was long, ' * TOKENS}", "label": n % 2} for n in range(BATCH * STEPS)]
        Path(folder, "train.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        command = (
            f"-m zoo_core train bert-glue --data {folder}/train.jsonl --init-from {weights} --out {folder}/run --json "
            f"--steps {STEPS} --batch-size {BATCH} --set data.max_length={TOKENS} --set train.evaluate=false"
        )
        return TOKENS * json.loads(run_measured([sys.executable, *command.split()]).stdout)["examples_per_second"]


if __name__ == "__main__":
    print(cpu_model())
    for name in sys.argv[1:] or BASE_MODELS:
        print(f"{name}: {tokens_per_second(name):.0f} tokens a second", flush=True)
