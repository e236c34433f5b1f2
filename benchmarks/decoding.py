"""Times beam search in zoo and in transformers' `generate` in turn, with the weights of one trained Transformer.

python benchmarks/decoding.py ../shared/data RUN --torch-python PYTHON_WITH_TORCH_TRANSFORMERS_AND_SENTENCEPIECE

RUN is a run of `transformer-nmt` on Multi30k. Both sides' BLEU shows that they do the same work.
"""

import argparse
import gzip
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import sacrebleu
from measuring import cpu_model, run_measured, spread

import zoo_core


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("run")
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=320)
    args = parser.parse_args()

    model = zoo_core.load(args.run)
    run, vocabulary = model._run, model._task.vocabulary
    files = (args.data / f"multi30k/val.{run.config.value(f'data.{side}')}.gz" for side in ("source", "target"))
    sources, references = (gzip.decompress(file.read_bytes()).decode().splitlines()[: args.rows] for file in files)
    about = {name: run.config.value(f"model.{name}") for name in ("layers", "hidden", "heads", "ffn")}
    about |= {"start": vocabulary.start, "end": vocabulary.end, "banned": vocabulary.special, "sources": sources}
    about |= {"weights": str(run.stored.file), "pieces": str(run.stored.assets / vocabulary.FILE)}
    rounds = []
    with tempfile.NamedTemporaryFile("w") as inputs:
        json.dump(about | {"beam": run.config.value("recipe.beam")}, inputs)
        inputs.flush()
        model.predict(sources[:64])
        for _ in range(args.rounds):
            began = time.perf_counter()
            texts = [answer["prediction"] for answer in model.predict(sources)]
            ours = {"seconds": time.perf_counter() - began, "texts": texts}
            twin = [args.torch_python, str(Path(__file__).parent / "twins/generate.py"), inputs.name]
            rounds.append((ours, json.loads(run_measured(twin).stdout)))
    ratios = [theirs["seconds"] / ours["seconds"] for ours, theirs in rounds]
    print(f"{cpu_model()}. Ratio {spread(ratios)}.")
    for name, runs in zip(("zoo", "transformers"), zip(*rounds, strict=True), strict=True):
        rate = len(sources) / statistics.median(each["seconds"] for each in runs)
        bleu = sacrebleu.corpus_bleu(runs[0]["texts"], [references]).score
        print(f"{name}: {rate:.1f} sentences a second, BLEU {bleu:.1f}")


if __name__ == "__main__":
    main()
