"""Times one side of generation.py, from texts to texts: time_generation.py SIDE MODEL PRECISION INPUTS.

Each call has its own prompt, so that neither side can reuse an earlier one. Each side imports only its own library.
"""

import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

THREADS = len(os.sched_getaffinity(0))
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95}
Complete = Callable[[str, int], tuple[int, int]]
"""A prompt and the number of tokens to write -> how many tokens were read and written."""
Translate = Callable[[Sequence[str]], list[str]]


def zoo_decoder(model: str, precision: str) -> Complete:
    import zoo_core

    loaded = zoo_core.load(model, precision=precision, options={"recipe.min_tokens": 1000})

    def complete(prompt: str, tokens: int) -> tuple[int, int]:
        stream = loaded.stream(prompt, raw=True, max_tokens=tokens, seed=0, **SAMPLING)
        "".join(stream)
        return stream.prompt_tokens, stream.completion_tokens

    return complete


def llama_cpp_decoder(model: str, *, flash_attention: bool) -> Complete:
    """It uses the loop under `create_completion`, which would add Python of its own to each token."""
    from llama_cpp import Llama

    loaded = Llama(
        model, n_ctx=1024, n_threads=THREADS, n_threads_batch=THREADS, flash_attn=flash_attention, verbose=False
    )

    def complete(prompt: str, tokens: int) -> tuple[int, int]:
        ids, pieces = loaded.tokenize(prompt.encode(), add_bos=False), []
        loaded.reset()
        for token in loaded.generate(ids, SAMPLING["top_k"], SAMPLING["top_p"], 0, temp=SAMPLING["temperature"]):
            pieces.append(loaded.detokenize([token]))
            if len(pieces) == tokens:
                break
        return len(ids), len(pieces)

    return complete


def zoo_translator(model: str, precision: str) -> Translate:
    import zoo_core

    loaded = zoo_core.load(model, precision=precision)
    return lambda texts: [answer["prediction"] for answer in loaded.predict(texts)]


def ctranslate2_translator(model: str, precision: str, prefix: str, workers: int) -> Translate:
    """It sorts the sentences by length, and forms batches of 32."""
    import ctranslate2
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
    loaded = ctranslate2.Translator(
        model, compute_type=precision, inter_threads=workers, intra_threads=THREADS // workers
    )

    def translate(texts: Sequence[str]) -> list[str]:
        sources = [each.tokens for each in tokenizer.encode_batch([prefix + text for text in texts])]
        results = loaded.translate_batch(sources, max_batch_size=32, beam_size=1, max_decoding_length=256)
        return tokenizer.decode_batch([list(map(tokenizer.token_to_id, each.hypotheses[0])) for each in results])

    return translate


def rate(complete: Complete, prompts: Sequence[str], tokens: int) -> float:
    """Returns the median of the tokens a second: of those read if only one is written. The first call warms up."""
    rates = []
    for prompt in prompts:
        began = time.perf_counter()
        read, written = complete(prompt, tokens)
        assert written == tokens
        rates.append((read if tokens == 1 else written) / (time.perf_counter() - began))
    return statistics.median(rates[1:])


def time_decoder(complete: Complete, inputs: dict[str, Any]) -> dict[str, Any]:
    for prompt in inputs["warm_up"]:
        complete(prompt, 8)
    figures = {"writing": rate(complete, inputs["short"], inputs["tokens"])}
    figures["reading"] = rate(complete, inputs["long"], 1)
    return figures | {"mb": int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000}


def time_translator(translate: Translate, texts: Sequence[str]) -> dict[str, Any]:
    translate(texts[:8])
    began = time.perf_counter()
    translations = translate(texts)
    return {"translating": len(texts) / (time.perf_counter() - began), "texts": translations}


def main() -> None:
    side, model, precision = sys.argv[1:4]
    inputs = json.loads(Path(sys.argv[4]).read_text())
    if side == "zoo" and "sources" in inputs:
        figures = time_translator(zoo_translator(model, precision), inputs["sources"])
    elif side == "zoo":
        figures = time_decoder(zoo_decoder(model, precision), inputs)
    elif side.startswith("llama.cpp"):
        figures = time_decoder(llama_cpp_decoder(model, flash_attention=side.endswith("flash")), inputs)
    else:
        workers = THREADS if side.endswith("workers") else 1
        translate = ctranslate2_translator(model, precision, inputs["prefix"], workers)
        figures = time_translator(translate, inputs["sources"])
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
