"""Times the PyTorch twin of a recipe on what twin_inputs.py wrote: train.py INPUTS WAY MARK.

It has zoo's network, batch size, loss, clipping and threads, in float32, with a fused optimizer. Its batches are ready
before the clock starts, whereas zoo's speed includes making them. The first step of each phase is left out, as in zoo.
The way `autocast` is `grouped` with PyTorch's bfloat16. With DDP_STORE and RANK, this is one of two workers.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from networks import DeepFm, Dinov2, MobileNetV2, Vgg16, resnet18
from torch import nn
from torch.nn import functional

import text
from elmo import Elmo

Batch = dict[str, torch.Tensor]
Loss = Callable[[Batch], torch.Tensor]
GROUPED_TOGETHER = 50  # batches, as in transformers' length-grouped sampler


def text_batches(rows: list[dict[str, Any]], size: int, steps: int, way: str) -> Iterator[Batch]:
    if way == "dynamic":
        groups = [rows[step * size : (step + 1) * size] for step in range(steps)]
    else:  # evenly from short to long, so that the few batches that are timed stand for all
        pool = sorted(rows[: GROUPED_TOGETHER * size], key=lambda row: row["length"])
        count = len(pool) // size
        picks = range(count) if way == "sorted" else [int((n + 0.5) * count / (steps - 1)) for n in range(steps - 1)]
        groups = [pool[pick * size : (pick + 1) * size] for pick in (count // 2, *picks)]
    for group in groups:
        columns = {name: [torch.tensor(row[name]) for row in group] for name in group[0]}
        batch = {n: nn.utils.rnn.pad_sequence(c, True) if c[0].ndim else torch.stack(c) for n, c in columns.items()}
        for name in (name for name, column in columns.items() if column[0].ndim):
            batch[f"{name}_real"] = nn.utils.rnn.pad_sequence(
                [torch.ones(len(c), dtype=bool) for c in columns[name]], True
            )
        yield batch


def stored_batches(folder: Path, steps: int) -> Iterator[Batch]:
    for step in range(steps):
        batch = {name: torch.from_numpy(values) for name, values in np.load(folder / f"{step}.npz").items()}
        batch = {name: tensor.long() if tensor.dtype == torch.int32 else tensor for name, tensor in batch.items()}
        yield {
            n: tensor.contiguous(memory_format=torch.channels_last) if n == "images" else tensor
            for n, tensor in batch.items()
        }


def phases_of(recipe: str, options: dict[str, Any], shapes: dict[str, list[int]]) -> tuple[nn.Module, Sequence[Loss]]:
    if "data.size" in options:
        models = {"vgg16": lambda n: Vgg16(n, options["data.size"]), "mobilenetv2": MobileNetV2, "mindcv": resnet18}
        models["dinov2"] = lambda classes: Dinov2(options["train.init_from"], classes)
        network = models[options["model.name"]](shapes["classifier.bias"][0])
        network, smoothing = network.to(memory_format=torch.channels_last), options["recipe.label_smoothing"]
        return network, [
            lambda b: functional.cross_entropy(network(b["images"]), b["targets"], label_smoothing=smoothing)
        ]
    if recipe == "deepfm-criteo":  # the penalty is the optimizer's weight decay, which spares PyTorch a pass
        network = DeepFm(39, *shapes["embeddings.weight"], options["model.tower"])
        return network, [
            lambda b: functional.binary_cross_entropy_with_logits(network(b["ids"], b["values"]), b["targets"])
        ]
    if recipe == "chat":
        return text.lora(options["train.init_from"], options["train.lora"])
    if recipe == "elmo-lm":
        network = Elmo(options, shapes["softmax.bias"][0])
    elif recipe == "transformer-nmt":
        network = text.Translator(options, shapes["words.weight"][0])
    elif recipe in ("tinybert-task", "ternarybert"):
        return text.distillation(options, shapes["classifier.bias"][0], ternary=recipe == "ternarybert")
    else:
        return text.fine_tuning(options["train.init_from"], shapes["classifier.bias"][0])
    return network, [network]


def optimizer_for(network: nn.Module, recipe: str, options: dict[str, Any]) -> torch.optim.Optimizer:
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    decay = options["optimizer.weight_decay"]
    if options["optimizer.name"] == "momentum":
        return torch.optim.SGD(weights, 1e-3, 0.9, weight_decay=decay, fused=True)
    if recipe == "deepfm-criteo":
        groups = [{"params": weights[:2], "weight_decay": options["recipe.l2"]}, {"params": weights[2:]}]
        return torch.optim.Adam(groups, 5e-4, fused=True)
    groups = [
        {"params": [w for w in weights if (w.ndim > 1) == decays], "weight_decay": decay * decays} for decays in (0, 1)
    ]
    return torch.optim.AdamW(groups, 2e-5, fused=True)


class OfLoss(nn.Module):
    def __init__(self, network: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, batch: Batch) -> torch.Tensor:
        return self.loss(batch)


def main() -> None:
    folder, way, mark = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    about = json.loads((folder / "about.json").read_text())
    recipe, options = about["recipe"], about["options"]
    size, steps = options["train.batch_size"], options["train.steps"]
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    network, phases = phases_of(recipe, options, about["shapes"])
    if store := os.environ.get("DDP_STORE"):
        rank = int(os.environ["RANK"])
        torch.set_num_threads(1)
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
        phases = [nn.parallel.DistributedDataParallel(OfLoss(network, loss)) for loss in phases]
        about["rows"] = about["rows"][::-1] if rank else about["rows"]
    batches = list(text_batches(about["rows"], size, steps, way) if "rows" in about else stored_batches(folder, steps))
    clips = not recipe.endswith(("cifar10", "criteo", "image-classifier"))
    network.train(way != "sorted")
    seconds = []
    for loss, numbers in zip(phases, np.array_split(np.arange(len(batches)), len(phases)), strict=True):
        optimizer, ends = optimizer_for(network, recipe, options), []
        for number in numbers:
            with torch.inference_mode(way == "sorted"), torch.autocast("cpu", enabled=way == "autocast"):
                value = loss(batches[number])
            if way != "sorted":
                value.backward()
                if clips:
                    nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
                optimizer.step()
                optimizer.zero_grad()
            mark.write_text("a step is done")
            ends.append(time.perf_counter())
        seconds += np.diff(ends).tolist()
    print(json.dumps({"examples_per_second": size * len(seconds) / sum(seconds)}))


if __name__ == "__main__":
    main()
