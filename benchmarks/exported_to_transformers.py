"""Loads `zoo export --format huggingface` with transformers, and compares it with `zoo predict`.

python benchmarks/exported_to_transformers.py RUN --torch-python PYTHON_WITH_TRANSFORMERS

RUN is a classifier of single texts, of any of the BERT families.
"""

import argparse
import json
import subprocess
import sys
import tempfile

import zoo_core

TEXTS = ["A fine, moving film.", "it was dull and far too long", "Café 很好"]
THEIRS = """
import json, sys, transformers
classify = transformers.pipeline("text-classification", sys.argv[1], top_k=None, function_to_apply="softmax")
print(json.dumps([{each["label"]: each["score"] for each in scores} for scores in classify(sys.argv[2:])]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--torch-python", default=sys.executable)
    args = parser.parse_args()

    model = zoo_core.load(args.run)
    with tempfile.TemporaryDirectory() as folder:
        model.export("huggingface", f"{folder}/model")
        theirs = json.loads(subprocess.check_output([args.torch_python, "-c", THEIRS, f"{folder}/model", *TEXTS]))
    pairs = zip(model.predict(TEXTS), theirs, strict=True)
    largest = max(
        abs(ours["probabilities"][label] - theirs) for ours, scores in pairs for label, theirs in scores.items()
    )
    print(f"The largest difference of a probability is {largest:.1e}.")


if __name__ == "__main__":
    main()
