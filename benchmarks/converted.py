"""Trains architectures of mindcv with their cells converted and as they are, and prints the gain.

python benchmarks/converted.py [ARCH...]

It needs plugins/external/zoo-mindcv installed.
"""

import argparse
import tempfile

from measuring import cpu_model

import zoo_core

ARCHITECTURES = (
    "resnet18",
    "densenet121",
    "googlenet",
    "seresnet18",
    "shufflenet_v2_x0_5",
    "mobilenet_v3_small_100",
    "efficientnet_b0",
    "squeezenet1_1",
    "convnext_tiny",
    "vit_b_32_224",
)


def speed(arch: str, convert: bool, batch_size: int, steps: int) -> float | None:
    options = {"model.name": "mindcv", "model.arch": arch, "data.size": 224, "train.convert": convert}
    with tempfile.TemporaryDirectory() as folder:
        return zoo_core.train(
            "image-classifier", options=options, batch_size=batch_size, steps=steps, evaluate=False, out=f"{folder}/run"
        ).examples_per_second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("architectures", nargs="*", metavar="ARCH", default=ARCHITECTURES)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=3, help="the first is not timed")
    args = parser.parse_args()
    print(f"{cpu_model()}\n\n| Architecture | Converted | Stock | Gain |\n| --- | --- | --- | --- |")
    for arch in args.architectures:
        converted, stock = (speed(arch, convert, args.batch_size, args.steps) or 0 for convert in (True, False))
        print(f"| `{arch}` | {converted:.1f} | {stock:.1f} | {converted / stock:.1f} |", flush=True)


if __name__ == "__main__":
    main()
