"""Small image models with seeded weights, and photos to try them on. fixtures/make_image_answers.py uses them too."""

import json
from pathlib import Path

from PIL import Image
from safetensors.numpy import save_file

from seeded import seeded_photo, seeded_weights

ANSWERS = Path(__file__).parent / "fixtures/image_answers.json"
REAL_PHOTOS = ("daisy", "roses", "tulips")


def write_model(case, folder):
    folder.mkdir(parents=True)
    save_file(seeded_weights(case["shapes"]), folder / "model.safetensors", {"format": "pt"})
    for name, content in case["files"].items():
        (folder / name).write_text(json.dumps(content))
    return folder


def write_photos(folder):
    """Odd margins either way, one to enlarge, a panorama, and a JPEG that could be decoded at half its size."""
    folder.mkdir(exist_ok=True)
    sizes = {"wide.png": (419, 300), "tall.png": (201, 330), "small.png": (23, 18), "long.png": (1001, 290)}
    for name, size in (sizes | {"large.jpg": (1500, 1100)}).items():
        Image.fromarray(seeded_photo()).resize(size, Image.Resampling.NEAREST).save(folder / name)
    return sorted(folder.iterdir())


def real_photos(data):
    return [min((data / "flowers/flower_photos" / name).iterdir()) for name in REAL_PHOTOS]
