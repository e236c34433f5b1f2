"""A message names only options that exist, and `data` options only if that data set has them."""

import ast
import re
import shlex

import pytest

from helpers import ROOT
from reading import splits_of
from zoo_core import Labels, UserError, shell_option
from zoo_core.base.errors import offering_options_of
from zoo_core.cli.showing import describe
from zoo_core.config import registry
from zoo_core.config.fields import check, values_of
from zoo_core.data.formats import FileDataset, installed_formats
from zoo_datasets import Table

OPTION = re.compile(r"(?<![\w./])data\.(?!(?:csv|tsv|jsonl?|npz|zip)\b)([a-z_]+)")
DATA_SETS = {entry.name: entry.load() for entry in registry.entries("dataset") if not entry.load().url}


def options_of(kind):
    return {"name", *values_of(kind())}


@pytest.mark.end_to_end
def test_every_data_option_in_the_source_exists():
    known = {name for kind in DATA_SETS.values() for name in options_of(kind)}
    known |= {key[5:] for entry in registry.entries("recipe") for key in describe(entry.name, None, {})["options"]}
    named = {
        (file.name, name)
        for package in ("zoo_core", "plugins")
        for file in (ROOT / package).rglob("*.py")
        if file.name != "__init__.py"
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for name in OPTION.findall(node.value)
    }
    assert len(named) > 80 and {mention for mention in named if mention[1] not in known} == set()


@pytest.fixture(scope="module")
def files(inputs, tmp_path_factory):
    """Of every kind, so that most of them are wrong for any one data set."""
    found = [path for folder in inputs.iterdir() for path in folder.iterdir()]
    found += [format.write_sample(tmp_path_factory.mktemp("sample")) for format in installed_formats().values()]
    faults = {
        "one-class.csv": "text,label\na fine film,x\na dull one,x\n",
        "ragged.csv": "a,b,label\n1,2,0\n1,2,3,4\n",
        "open-quote.csv": 'text,label\n"a fine film,x\n',
        "total.csv": "a,b,label\n" + "1,2,0\n2,3,1\n" * 6 + "Total,30,6\n",
        "marks.csv": "a,b,label\n" + '"1,250",2,0\n3.5,1,1\n' * 6,
        "empty.csv": "",
    }
    for name, text in faults.items():
        found.append(file := tmp_path_factory.mktemp("fault") / name)
        file.write_text(text)
    return sorted(found)


@pytest.mark.parametrize("name", [name for name, kind in DATA_SETS.items() if issubclass(kind, FileDataset)])
@pytest.mark.end_to_end
def test_whatever_it_is_given_a_data_set_names_only_its_own_options(name, files, capsys):
    kind, named, errors = DATA_SETS[name], {}, 0
    for file in files:
        message = ""
        try:
            splits = splits_of(kind, file)
            with offering_options_of(splits.train.dataset):
                for split in (splits.train, *splits.scored):
                    classes = [label for chunk in split.chunks() for label in split.dataset.classes_of(chunk) or ()]
                    if classes:
                        Labels.learn(classes, split.origin).index("never seen", split.origin)
        except UserError as error:
            message, errors = str(error), errors + 1
        named |= dict.fromkeys(OPTION.findall(f"{capsys.readouterr().err} {message}"), f"{file.name}: {message}")
    assert errors > 5 and named
    assert {option: named[option] for option in named.keys() - options_of(kind)} == {}


@pytest.mark.parametrize("names", [["age"], ["Size, in cm", "it's"], ["[id]", 'a "b"'], ["2020", "价格 ($)"]])
def test_an_option_that_is_pasted_into_a_shell_has_the_values_that_were_meant(names):
    typed = shlex.split(f"{shell_option('data.ignore', names)} {shell_option('data.label', names[0])}")
    assert typed[::2] == ["--set", "--set"]
    table = check(Table, dict(word.removeprefix("data.").split("=", 1) for word in typed[1::2]), "data")
    assert (table.ignore, table.label) == (tuple(names), names[0])
