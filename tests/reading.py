"""Reads data as a new run does, without building a model, and saves text as other programs do."""

import gzip
from dataclasses import replace

from zoo_core.base.errors import offering_options_of
from zoo_core.data.inspection import show_examples
from zoo_core.data.splits import (
    evaluation_splits,
    find_files,
    prediction_split,
    training_files,
    training_splits,
    usual_split,
)
from zoo_core.data.unread import refuse_unread_files

SAVED = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last newline": lambda text: text.removesuffix("\n").encode(),
    "empty lines at the end": lambda text: f"{text}\n\n".encode(),
    "gz": lambda text: gzip.compress(text.encode()),
}


def recognised(kind, path, **options):
    """The data set with the options that a run on this path would store."""
    dataset = kind(path=str(path), **options)
    files = find_files(dataset)
    dataset = replace(dataset, **dataset.recognise(training_files(files)))
    refuse_unread_files(dataset, files)
    return replace(dataset, **usual_split(dataset, files))


def splits_of(kind, path, **options):
    dataset = recognised(kind, path, **options)
    with offering_options_of(dataset):
        splits = training_splits(dataset, find_files(dataset), evaluate=True)
        show_examples(splits.whole_train)
    return splits


def examples_in(kind, path, **options):
    """All the training examples, with those that would be held out."""
    return list(splits_of(kind, path, **options).whole_train)


def to_score(dataset, path):
    dataset = replace(dataset, path=str(path))
    return list(evaluation_splits(dataset, find_files(dataset))[0])


def to_predict(dataset, path):
    dataset = replace(dataset, path=str(path))
    return list(prediction_split(dataset, find_files(dataset)))
