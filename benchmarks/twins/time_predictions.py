"""Times one engine, from texts or photos to probabilities: time_predictions.py zoo|onnxruntime MODEL PRECISION INPUTS.

The precision `default` gives none to `zoo_core.load`. "New" rows are timed on their first call, after three others.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

Predict = Callable[[Sequence[str]], object]
SINGLE_ROWS, BATCH = 60, 32
PHOTOS_AT_ONCE = 4  # its fastest of 1, 4 and 16
LEAST_SECONDS = 0.7  # or one pause of the garbage collector would decide the figure of a small model


def zoo(model: str, precision: str) -> Callable[[], Predict]:
    import zoo_core.inference.model  # now, so that MindSpore's own memory is not counted as the model's

    return lambda: zoo_core.load(model, precision=None if precision == "default" else precision).predict


def onnxruntime(model: str, precision: str) -> Callable[[], Predict]:
    import onnxruntime
    import tokenizers

    def load() -> Predict:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        session = onnxruntime.InferenceSession(model, options)
        if (processor := Path(model).parent / "hf/preprocessor_config.json").exists():
            return partial(predict_photos, session, json.loads(processor.read_text()))
        tokenizer = tokenizers.Tokenizer.from_file(str(Path(model).parent / "hf/tokenizer.json"))
        tokenizer.no_padding()

        def predict(texts: Sequence[str]) -> object:
            encoded = tokenizer.encode_batch(texts) if len(texts) > 1 else [tokenizer.encode(texts[0])]
            rows, found = sorted((each.ids for each in encoded), key=len), []
            for first in range(0, len(rows), BATCH):
                batch = rows[first : first + BATCH]
                ids = np.array([row + [0] * (len(batch[-1]) - len(row)) for row in batch])
                inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
                shares = np.exp(session.run(None, inputs)[0])
                found += (shares / shares.sum(axis=1, keepdims=True)).tolist()
            return found

        return predict

    return load


def predict_photos(session: Any, processor: dict[str, Any], paths: Sequence[str]) -> object:
    side, size = processor["size"]["shortest_edge"], processor["crop_size"]["height"]
    mean, std = (np.float32(processor[name])[:, None, None] * 255 for name in ("image_mean", "image_std"))

    def pixels(path: str) -> np.ndarray:
        photo = Image.open(path).convert("RGB")
        photo = photo.resize([length * side // min(photo.size) for length in photo.size], processor["resample"])
        left, top = ((length - size) // 2 for length in photo.size)
        return np.asarray(photo)[top : top + size, left : left + size].transpose(2, 0, 1)

    found = []
    for first in range(0, len(paths), PHOTOS_AT_ONCE):
        images = np.array([pixels(path) for path in paths[first : first + PHOTOS_AT_ONCE]], np.float32)
        shares = np.exp(session.run(None, {"images": (images - mean) / std})[0])
        found += (shares / shares.sum(axis=1, keepdims=True)).tolist()
    return found


def seconds(predict: Predict, texts: Sequence[str]) -> float:
    began = time.perf_counter()
    predict(texts)
    return time.perf_counter() - began


def main() -> None:
    engine, model, precision, texts_file = sys.argv[1:]
    texts = json.loads(Path(texts_file).read_text())
    load = {"zoo": zoo, "onnxruntime": onnxruntime}[engine](model, precision)
    before = psutil.Process().memory_info().rss
    predict = load()
    first = seconds(predict, texts[:1])
    for text in texts[-3:]:
        predict([text])
    new = [seconds(predict, [text]) for text in texts[1 : SINGLE_ROWS + 1]]
    singles: list[float] = []
    while sum(singles) < LEAST_SECONDS:
        singles += [seconds(predict, [text]) for text in texts[:SINGLE_ROWS]]
    figures = {"first_seconds": first, "one_ms": 1000 * statistics.mean(singles), "new_ms": 1000 * statistics.mean(new)}
    figures["model_mb"] = (psutil.Process().memory_info().rss - before) / 1e6
    seconds(predict, texts[: 2 * BATCH])
    print(json.dumps(figures | {"rows_per_second": len(texts) / seconds(predict, texts)}))


if __name__ == "__main__":
    main()
