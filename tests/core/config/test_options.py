from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import pytest
from annotated_types import MinLen

import zoo_core
from zoo_core.config.fields import Options, check
from zoo_core.config.layers import read_layer
from zoo_core.runs.resolve import resolve


def options(*layers):
    return resolve("bert-clue", list(layers), assume_data=True).flat()


def test_later_layers_win(toy):
    Path("options.toml").write_text("[train]\nlr = 0.5\nseed = 4\nsteps = 2\n[model]\ndropout = 0.3\n")
    zoo_core.train("toy", config="options.toml", lr=0.01, seed=5, options={"train": {"seed": 6}}, out="run")
    saved = read_layer(Path("run/config.toml"))
    assert [saved[key] for key in ("train.batch_size", "model.dropout", "train.lr", "train.seed")] == [8, 0.3, 0.01, 6]


def test_the_default_is_the_recipe_of_clue():
    found = options()
    expected = {"train.batch_size": 16, "train.epochs": 3, "train.lr": 2e-5, "optimizer.name": "adamw"}
    assert {key: found[key] for key in expected} == expected
    assert found["train.init_from"] == "google-bert/bert-base-chinese"


def test_the_preset_tinyms_is_lamb_under_a_dynamic_loss_scale():
    found = options({"preset": "tinyms"})
    assert (found["optimizer.name"], found["optimizer.weight_decay"], found["optimizer.eps"]) == ("lamb", 0, 1e-6)
    assert found["wrap_cells.dynamic-loss-scale.start"] == 2**32
    assert found["wrap_cells.clip-per-tensor"] and not found["wrap_cells.clip-global-norm"]


def test_swapping_a_part_drops_the_old_options():
    found = options({"optimizer.name": "momentum", "schedule.name": "cosine"})
    assert (found["optimizer.weight_decay"], found["optimizer.momentum"], found["schedule.warmup"]) == (0, 0.9, 0)


def test_steps_replace_the_epochs_and_the_budget_of_a_preset():
    found = options({"preset": "cpu"}, {"train.steps": "7"})
    assert (found["train.steps"], found["train.epochs"], found["train.budget"]) == (7, None, 0)


def test_wrap_cells_are_added_tuned_and_turned_off_by_name():
    found = options({"wrap_cells.clip-value.limit": "2", "wrap_cells.clip-global-norm.limit": "5"})
    assert (found["wrap_cells.clip-value.limit"], found["wrap_cells.clip-global-norm.limit"]) == (2, 5)
    assert "wrap_cells.clip-global-norm.limit" not in options({"wrap_cells.clip-global-norm": "false"})
    assert "wrap_cells.clip-global-norm" not in options({"wrap_cells.bert-step": "false"})


def test_a_registered_name_as_data_picks_that_data_set():
    config = resolve("bert-clue", [{"data.max_length": 64}, {"data.path": "tnews"}])
    assert (config.names["data"], config.demo, config.preset, config.data.max_length) == ("tnews", False, "", 64)


def test_a_config_file_may_have_a_byte_order_mark():
    Path("options.toml").write_text("[train]\r\nlr = 0.5\r\n", encoding="utf-8-sig")
    assert read_layer(Path("options.toml")) == {"train.lr": 0.5}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train bert-clu", ["bert-clu", "Did you mean 'bert-clue'"]),
        ("train bert-clue --preset tiney", ["Did you mean 'tiny'"]),
        ("train bert-clue --preset cpu", ["--data tnews"]),
        ("train bert-clue --set model.dropuot=0", ["model.dropuot", "'model.dropout'"]),
        ("train bert-clue --set optimizer.lr=1", ["'train.lr'"]),
        ("train bert-clue --set optimizer=lamb", ["'optimizer.name'"]),
        ("train bert-clue --set modle.layerz=1", ["modle.layerz", "'model.layers'"]),
        ("train bert-clue --set model.dropout=1.5", ["model.dropout", "1.5", "less than 1"]),
        ("train bert-clue --set model.layers=two", ["model.layers", "two"]),
        ("train bert-clue --set model.heads=7", ["multiple of model.heads"]),
        ("train bert-clue --set dropout", ["model.dropout=0.1"]),
        ("train bert-clue --set optimizer.name=adamm", ["Did you mean", "lamb"]),
        ("train bert-clue --set optimizer.name=momentum --set optimizer.beta1=0.5", ["optimizer.beta1", "momentum"]),
        ("train bert-clue --set schedule.name=cosin", ["'cosine'"]),
        ("train bert-clue --set wrap_cells.clip-valeu=false", ["'clip-value'"]),
        ("train bert-clue --set wrap_cells.clip-value=3", ["true or false"]),
        ("train bert-clue --set data.name=plain-text", ["cannot use", "plain-text"]),
        ("train bert-clue --set data.task=news", ["news", "tnews"]),
        ("train bert-clue --set train.best_by=acuracy", ["'accuracy'"]),
        ("train bert-clue --lr nan", ["train.lr", "finite"]),
        ("train bert-clue --batch-size 0", ["train.batch_size"]),
        ("train bert-clue --steps 1 --epochs 1", ["--steps", "--epochs"]),
        ("train bert-clue --step 1", ["--step"]),
        ("train bert-clue --resume", ["--out"]),
        ("train bert-clue --workers 0", ["train.workers"]),
        ("train bert-clue --device ascend", ["ascend", "--device cpu"]),
        ("train bert-clue --teacher somewhere", ["--teacher"]),
        ("train bert-clue --config absent.toml", ["absent.toml"]),
        ("train bert-clue --data absent/train.json", ["absent/train.json"]),
        ("train bert-clue --data tnew", ["Did you mean 'tnews'"]),
        ("train bert-clue --data .", ["No data was recognised"]),
        ("train bert-clue --init-from absent.ckpt", ["absent.ckpt"]),
        ("eval absent", ["absent", "does not exist"]),
        ("predict . text", ["run.json"]),
        ("show nothing", ["nothing"]),
        ("lsit", ["list"]),
    ],
)
def test_a_mistake_exits_with_2_before_anything_is_compiled_or_written(zoo, monkeypatch, arguments, words):
    monkeypatch.setattr(zoo_core.Compiled, "tensors", lambda *_: pytest.fail("a cell was run"))
    assert zoo(*arguments.split()).refused(*words)
    assert list(Path().iterdir()) == []


def test_empty_data_is_an_error_and_not_a_demo(zoo):
    assert zoo("train", "bert-clue", "--data", "").refused("empty")


def test_a_broken_config_file_names_its_line(zoo):
    Path("options.toml").write_text("[train]\nlr = = 1\n")
    assert zoo("train", "bert-clue", "--config", "options.toml").refused("options.toml", "line 2")


def test_a_nested_list_is_set_as_its_doc_shows(zoo):
    shown = zoo("show", "elmo-lm", "--set", "model.filters=[[1, 32], [2, 64]]", "--json").json
    assert "[[1, 32], [2, 64]]" in str(shown["options"]["model.filters"])
    assert zoo("show", "elmo-lm", "--set", "model.filters=[[1, 0]]").refused("model.filters", "or equal to 1")


@pytest.mark.parametrize(
    ("hint", "text", "expected"),
    [
        (Annotated[tuple[int, ...], MinLen(1)], "1,2", (1, 2)),
        (Annotated[list[list[float]], MinLen(1)] | None, "[[1], [2, 3]]", [[1], [2, 3]]),
        (Sequence[str] | None, "['a,b', 'c']", ["a,b", "c"]),
        (tuple[str, ...], "[1, 2.10]", ("1", "2.10")),
        (int | tuple[int, int], "[3, 5]", (3, 5)),
        (int | tuple[int, ...], "3", 3),
        (str | list[str], "a,b", "a,b"),
    ],
)
def test_any_option_that_takes_a_list_takes_it_as_text(hint, text, expected):
    kind = type("Own", (Options,), {"__annotations__": {"value": hint}})
    assert check(kind, {"value": text}, "model").value == expected
