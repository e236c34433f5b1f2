"""Proposals are merged with the user's options in one place, and each value says where it came from."""

import json
import re
from pathlib import Path

import pytest

import toy_plugin
import zoo_core
from zoo_core import Setup, UserError
from zoo_core.runs.resolve import resolve
from zoo_core.runs.stored import open_weights

pytestmark = pytest.mark.usefixtures("toy")


def setup_with(options, recipe="toy"):
    return Setup(resolve(recipe, [options]), Path(), open_weights, frozen=False)


def test_the_user_overrules_a_preference_and_a_later_one_an_earlier():
    setup = setup_with({"train.seed": "3"})
    setup.prefer({"train.seed": 4, "train.keep": 5, "train.log_every": 6}, "the data")
    setup.prefer({"train.keep": 7}, "the weights")
    train, origins = setup.config.train, setup.config.origins
    assert (train.seed, train.keep, train.log_every) == (3, 7, 6)
    assert [origins.get(f"train.{name}") for name in ("seed", "keep", "log_every")] == [None, "the weights", "the data"]


def test_a_requirement_against_the_user_is_an_error_and_changes_nothing():
    setup = setup_with({"train.seed": "3"})
    setup.settle({"train.seed": 3}, "the weights")
    with pytest.raises(UserError, match=r"train\.seed is set to 3, but the teacher needs 4"):
        setup.settle({"train.seed": 4}, "the teacher")
    setup.prefer({"train.keep": 5}, "the data")
    assert setup.config.train.seed == 3


def test_another_model_keeps_only_the_users_options():
    setup = setup_with({"model.layers": 3}, "bert-glue")
    setup.prefer({"model.hidden": 24}, "the data")
    setup.settle({"model.name": "roberta"}, "the weights")
    assert (setup.config.model.layers, setup.config.model.hidden) == (3, 768)
    assert "model.hidden" not in setup.config.origins


def test_options_are_frozen_when_the_task_is_built(monkeypatch):
    usual = toy_plugin.Toy.task

    def task(self, setup):
        setup.prefer({"train.keep": 9}, "the task")
        return usual(self, setup)

    monkeypatch.setattr(toy_plugin.Toy, "task", task)
    with pytest.raises(RuntimeError, match=r"train\.keep cannot change .* `prepare`"):
        zoo_core.train("toy", dry_run=True)


def test_a_dry_run_says_where_the_other_values_come_from(zoo, monkeypatch):
    monkeypatch.setattr(
        toy_plugin.Toy, "prepare", lambda self, setup, data: setup.prefer({"train.keep": 9}, "the rows")
    )
    command = ["train", "toy", "--out", "run", "--resume", "--batch-size", 4, "--set", "train.mode=pynative"]
    new = zoo(*command, "--dry-run").err
    assert zoo(*command, "--stop-after", 1).status == 0
    for said in (new, zoo(*command, "--dry-run").err):
        listed = dict(re.findall(r"^  (\S+) = (.*)$", said, re.MULTILINE))
        assert listed["train.keep"] == "9, from the rows"
        assert listed["model.name"].endswith("from the recipe") and "train.batch_size" not in listed
    assert json.loads(Path("run/run.json").read_text())["origins"]["train.keep"] == "the rows"


def test_show_gives_no_sizes_that_the_start_weights_will_replace(zoo):
    def hidden(*flags):
        return zoo("show", "few-shot", "--json", *flags).json["options"]["model.hidden"]["value"]

    assert hidden() == 384  # as in all-MiniLM-L6-v2's config.json
    assert hidden("--set", "train.init_from=scratch") == 768
    assert hidden("--set", "train.init_from=other/weights") is None
    shown = zoo("show", "few-shot", "--set", "train.init_from=other/weights", "--set", "model.layers=3").out
    assert re.search(r"model\.hidden +\(from the start weights\)", shown) and re.search(r"model\.layers +3 ", shown)


@pytest.mark.end_to_end
def test_the_command_that_began_a_run_resumes_it_although_its_data_options_were_refined(zoo):
    rows = "".join(f"{n},{n % 7},{n % 5},{'ab'[n % 2]}\n" for n in range(80))
    Path("rows.csv").write_text(f"id,Size,Noise,Kind\n{rows}")
    command = ["train", "tabular", "--data", "rows.csv", "--out", "run", "--resume", "--steps", 2]
    command += ["--set", "train.mode=pynative", "--set", "data.label=KIND"]
    assert zoo(*command, "--set", "data.ignore=Noise", "--stop-after", 1).status == 0
    assert zoo(*command, "--set", "data.ignore=Size").refused("data.ignore was")
    assert zoo(*command, "--set", "data.ignore=Noise").status == 0
