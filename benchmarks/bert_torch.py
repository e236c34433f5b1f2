"""The PyTorch twin of `zoo train bert-clue --data TNEWS --batch-size 32 --lr 5e-5`.

The same weights, data, batch, schedule, clipping and precision, with dynamic padding and PyTorch's fused AdamW.
It needs `pip install torch transformers`, and prints one JSON object.
"""

import argparse
import gzip
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

MODEL = "google-bert/bert-base-chinese"
BATCH = 32


def read(folder: Path, split: str) -> list[dict[str, str]]:
    path = next(folder.glob(f"{split}.json*"))
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of TNEWS")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--dev-rows", type=int, default=0, help="score this many dev rows afterwards")
    args = parser.parse_args()

    torch.manual_seed(0)
    train = read(args.data, "train")
    labels = sorted({row["label"] for row in train})
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, do_lower_case=True)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(labels))

    def batch_of(rows: Sequence[dict[str, str]]) -> dict[str, Any]:
        texts = [row["sentence"] for row in rows]
        encoded = tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="pt")
        return {**encoded, "labels": torch.tensor([labels.index(row["label"]) for row in rows])}

    groups = [
        {"params": [weight for weight in model.parameters() if weight.ndim > 1], "weight_decay": 0.01},
        {"params": [weight for weight in model.parameters() if weight.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=5e-5, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, args.steps // 10, args.steps)
    order = torch.randperm(len(train)).tolist()
    model.train()
    ends = []
    for step in range(args.steps):
        model(**batch_of([train[row] for row in order[step * BATCH : (step + 1) * BATCH]])).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    # As in zoo, the first step is left out.
    result = {"examples_per_second": BATCH * (args.steps - 1) / (ends[-1] - ends[0]), "torch": torch.__version__}

    if args.dev_rows:
        dev = read(args.data, "dev")[: args.dev_rows]
        model.eval()
        with torch.inference_mode():
            batches = (batch_of(dev[start : start + BATCH]) for start in range(0, len(dev), BATCH))
            right = sum(int((model(**batch).logits.argmax(-1) == batch["labels"]).sum()) for batch in batches)
        result["accuracy"] = right / len(dev)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
