"""The small tokenizers of fixtures/make_tokenizer_answers.py, with what transformers makes of texts with each."""

import json
import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import pytest

from helpers import FIXTURES
from zoo_core import Weights
from zoo_generation.tokenizer.tokenizer import GenerativeTokenizer


def hub(name, *marks):
    return pytest.param(name, marks=[pytest.mark.pretrained, *marks])


WITH_TEMPLATES = ["qwen3", "qwen3-json", "llama3", "llama2", "llama2-json", hub("HuggingFaceTB/SmolLM2-135M-Instruct")]
WITHOUT_TEMPLATES = ["gpt2", "llama2-legacy", hub("openai-community/gpt2", pytest.mark.slow)]
DECODERS = WITH_TEMPLATES + WITHOUT_TEMPLATES
WITH_ENCODERS = ["t5", "t5-json", "bart", "bart-json", "marian", hub("google-t5/t5-small")]
WITH_ENCODERS += [hub(name, pytest.mark.slow) for name in ("google/flan-t5-small", "facebook/bart-large-cnn")]
ALL = DECODERS + WITH_ENCODERS


@cache
def _unpacked():
    folder = tempfile.TemporaryDirectory()
    with tarfile.open(FIXTURES / "tokenizer_answers.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            Path(folder.name, member.name).parent.mkdir(exist_ok=True)
            Path(folder.name, member.name).write_bytes(archive.extractfile(member).read())
    return folder


def folder_of(name):
    return Path(_unpacked().name, name.replace("/", "--"))


def store(source, **options):
    """Stores the tokenizer of a folder, or of a model on the hub."""
    if isinstance(source, Path):
        (source / "model.safetensors").touch()
    assets = Path(tempfile.mkdtemp(dir=_unpacked().name))
    return GenerativeTokenizer.store(Weights(str(source), Path(source)), assets, **options)


@cache
def tokenizer_of(name):
    return store(name if "/" in name else folder_of(name))


@cache
def answers_of(name):
    return json.loads((folder_of(name) / "answers.json").read_text())


def changed(name, folder, files):
    """Stores the tokenizer of a copy of a small model, in which each of `files` is written, updated or removed."""
    copy = shutil.copytree(folder_of(name), folder / name)
    for file, content in files.items():
        if content is None:
            (copy / file).unlink()
        elif isinstance(content, dict):
            old = json.loads((copy / file).read_text()) if (copy / file).exists() else {}
            (copy / file).write_text(json.dumps(old | content))
        else:
            (copy / file).write_text(content)
    return store(copy)
