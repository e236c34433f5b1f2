import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from zoo_core import UserError, generator
from zoo_core.data.splits import find_files
from zoo_datasets.images import Images

ORANGE = (250, 120, 10)


def write_classes(folder, names, count=2):
    for name in names:
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            Image.new("RGB", (12, 12), ORANGE).save(Path(folder, name, f"{number}.png"))


def labels_by_split(path, **options):
    dataset = Images(path=str(path), **options)
    return {name: [e.label for e in dataset.read(files, labels=True)] for name, files in find_files(dataset).items()}


def stored(path, **options):
    dataset = Images(**options)
    return dataset.to_store(next(dataset.parse_inputs([path])))


@pytest.mark.parametrize(
    ("name", "format", "image", "colour"),
    [
        ("cmyk.jpg", "JPEG", Image.new("CMYK", (9, 9), (5, 135, 245, 0)), ORANGE),
        ("grey.jpg", "JPEG", Image.new("L", (9, 9), 90), (90, 90, 90)),
        ("palette.gif", "GIF", Image.new("RGB", (9, 9), ORANGE).quantize(), ORANGE),
        ("opaque.png", "PNG", Image.new("RGBA", (9, 9), (*ORANGE, 255)), ORANGE),
        ("clear.png", "PNG", Image.new("RGBA", (9, 9), (0, 0, 0, 0)), (255, 255, 255)),
        ("deep.png", "PNG", Image.fromarray(np.full((9, 9), 90 * 257, np.uint16)), (90, 90, 90)),
        ("really-a-png.jpg", "PNG", Image.new("RGB", (9, 9), ORANGE), ORANGE),
    ],
)
def test_every_kind_of_image_decodes_to_its_colours(name, format, image, colour):
    image.save(name, format)
    np.testing.assert_allclose(stored(name), np.broadcast_to(colour, (9, 9, 3)), atol=3)


def test_a_photo_is_turned_upright_as_its_exif_says():
    sideways = Image.new("RGB", (16, 8))
    sideways.paste(ORANGE, (0, 0, 8, 8))
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise, which brings the left half to the top
    sideways.save("photo.jpg", exif=exif, quality=100, subsampling=0)
    pixels = stored("photo.jpg")
    assert pixels.shape == (16, 8, 3) and pixels[0, 0, 0] > 200 and pixels[-1, 0, 0] < 50


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_image_is_an_error_unless_skipping_is_asked_for(kept, capsys):
    write_classes("photos", "ab")
    Image.fromarray(generator(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(bad := Path("photos/a/bad.jpg"))
    bad.write_bytes(bad.read_bytes()[: int(kept * bad.stat().st_size)])
    with pytest.raises(UserError, match=r"bad\.jpg.*skip_bad"):
        stored(bad)
    assert labels_by_split("photos", skip_bad=True) == {"train": list("aabb")}
    assert "Skipped 1 images" in capsys.readouterr().err


def test_an_archive_with_a_top_folder_and_litter_is_read_as_its_folder():
    write_classes("top/photos/train", ["cat", "train"])
    write_classes("top/photos/val", ["train"], 1)
    for litter in ("train/.DS_Store", "train/cat/Thumbs.db", "train/cat/._0.png", "train/LICENSE.txt"):
        Path("top/photos", litter).write_text("x")
    with tarfile.open("photos.tgz", "w:gz") as archive:
        archive.add("top")
    expected = {"train": ["cat", "cat", "train", "train"], "dev": ["train"]}
    assert labels_by_split("top") == labels_by_split("photos.tgz") == expected


def test_a_class_called_train_is_no_split():
    write_classes("vehicles", ["bus", "train"], 1)
    assert labels_by_split("vehicles") == {"train": ["bus", "train"]}


def test_an_image_outside_the_class_folders_is_an_error():
    write_classes("photos", "ab")
    shutil.copy("photos/a/0.png", "photos/stray.png")
    with pytest.raises(UserError, match=r"stray\.png is in no class folder"):
        labels_by_split("photos")


def test_cifar_records_are_planes_and_a_short_one_is_an_error():
    record = bytes([3]) + b"".join(bytes([value]) * 1024 for value in ORANGE)
    Path("data_batch_1.bin").write_bytes(record + record[:100])
    examples = Images().read([Path("data_batch_1.bin")], labels=True)
    first = next(examples)
    assert (first.label, first.open().getpixel((5, 7))) == ("cat", ORANGE)
    with pytest.raises(UserError, match=r"data_batch_1\.bin, record 2 is cut short"):
        next(examples)


def test_augmentation_is_a_shift_of_up_to_four_pixels_and_a_flip_drawn_from_the_key():
    dataset = Images(size=32, mean=(0, 0, 0), std=(1, 1, 1))
    image = np.zeros((32, 32, 3), np.uint8)
    image[16, 8] = 255
    batch = dataset.to_input([image] * 400, [generator(n) for n in range(400)])
    _, rows, columns = np.nonzero(batch[:, 0] == 1)
    assert set(rows) == set(range(12, 21)) and set(columns) == {*range(4, 13), *range(19, 28)}
    assert np.array_equal(batch[7], dataset.to_input([image], [generator(7)])[0])
    assert np.array_equal(dataset.to_input([image], None)[0], image.transpose(2, 0, 1) / 255)


def test_a_large_photo_is_stored_no_larger_than_training_needs():
    Image.new("RGB", (4000, 3000), ORANGE).save("large.jpg")
    assert stored("large.jpg", size=96).shape == (96, 128, 3)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("pattern", "counts", "classes"),
    [
        ("cifar10-bin/*.tar.gz", {"train": 3000, "test": 1000}, 10),
        ("cifar10-jpeg/*.tar.gz", {"train": 10_000, "test": 2000}, 10),
        ("flowers", {"train": 150}, 5),
    ],
)
def test_public_image_sets_have_their_published_counts(data, pattern, counts, classes):
    found = labels_by_split(next(data.glob(pattern)))
    assert {name: len(labels) for name, labels in found.items()} == counts
    assert len(set(found["train"])) == classes


def test_the_film_of_a_live_photo_is_passed_over_and_heif_names_its_package(monkeypatch):
    write_classes("photos", ["cats", "dogs"], count=1)
    Path("photos/cats/0.MOV").write_bytes(b"film")
    assert labels_by_split("photos") == {"train": ["cats", "dogs"]}
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    Path("photos/cats/1.HEIC").write_bytes(b"photo")
    with pytest.raises(UserError, match=r"1\.HEIC.*pip install pillow-heif"):
        labels_by_split("photos", skip_bad=True)


def test_a_heif_photo():
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(Image.new("RGB", (64, 32), ORANGE)).save("photo.HEIC", quality=95)
    np.testing.assert_allclose(stored("photo.HEIC"), np.broadcast_to(ORANGE, (32, 64, 3)), atol=4)
