"""The runner, on a toy plugin."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import zoo_core
from helpers import last_tensors, logged, losses, steps_saved
from toy_plugin import write_numbers

pytestmark = pytest.mark.usefixtures("toy")


@pytest.fixture
def worsening():
    """Data on which the dev loss grows as training goes on."""
    Path("data").mkdir()
    write_numbers(Path("data/train.txt"), 50)
    write_numbers(Path("data/dev.txt"), 20, slope=-1)
    return Path("data")


def test_a_run_on_disk(zoo):
    reported = zoo("train", "toy", "--out", "run", "--json").json
    assert reported.keys() >= {"run", "step", "demo", "n", "metrics", "examples_per_second"}
    files = {str(path.relative_to("run")) for path in Path("run").rglob("[!.]*")}
    checkpoint = {
        f"checkpoints/step-20{name}"
        for name in ("", "/weights.safetensors", "/state.safetensors", "/probes.json", "/manifest.json")
    }
    assert files == {"run.json", "config.toml", "metrics.jsonl", "assets", "checkpoints"} | checkpoint
    record = json.loads(Path("run/run.json").read_text())
    assert (record["format"], record["recipe"], record["status"], record["demo"]) == (2, "toy", "finished", True)
    assert record["result"] == reported and record["versions"]["zoo-toy"] == "1.0"
    assert zoo("eval", "run", "--json").json["metrics"] == reported["metrics"]


def test_a_log_file_gets_plain_lines_and_a_demo_says_so_first_and_last(zoo):
    done = zoo("train", "toy")
    lines = done.err.splitlines()
    assert done.out == "" and "\x1b" not in done.err
    assert lines[0] == lines[-1] and "demo" in lines[0] and "zoo train toy --data" in lines[0]
    assert "on 50 rows: 20 steps of 8" in done.err
    assert re.search(r"step 10/20 .* loss \d\.\d+ +lr \d\.\d\de-0\d +[\d,.]+ ex/s +\d+ s left", done.err)


@pytest.mark.end_to_end
def test_the_saved_options_repeat_the_run():
    zoo_core.train("toy", seed=3, lr=0.05, out="first")
    zoo_core.train("toy", config="first/config.toml", out="second")
    zoo_core.train("toy", config="first/config.toml", seed=4, out="third")
    assert losses("first") == losses("second") != losses("third")


@pytest.mark.end_to_end
def test_accumulating_equals_one_large_batch():
    zoo_core.train("toy", batch_size=12, options={"model.dropout": 0}, out="whole")
    zoo_core.train("toy", batch_size=4, accumulate=3, options={"model.dropout": 0}, out="parts")
    np.testing.assert_allclose(losses("parts"), losses("whole"), rtol=1e-4)


def test_epochs_fill_their_last_batch_and_are_each_evaluated(zoo):
    from toy_plugin import Toy

    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(Toy.defaults, "train.eval_every")
        assert zoo_core.train("toy", epochs=3, out="run").step == 19  # 150 rows in batches of 8
    assert [line["step"] for line in logged("run") if "metrics" in line] == [7, 13, 19]


def test_the_best_and_the_last_checkpoints_are_kept(worsening, zoo):
    result = zoo_core.train("toy", data=worsening, eval_every=4, save_every=2, options={"train.keep": 3}, out="run")
    assert steps_saved("run") == [4, 16, 18, 20]
    assert (result.step, Path(result.checkpoint).name) == (20, "step-4")
    best, last = zoo("eval", "run", "--json").json, zoo("eval", "run/checkpoints/step-20", "--json").json
    assert (best["step"], best["metrics"]) == (4, result.metrics)
    assert last["step"] == 20 and last["metrics"]["loss"] > best["metrics"]["loss"]


@pytest.mark.end_to_end
def test_of_equal_scores_the_lowest_loss_is_the_best():
    options = {"train.mode": "pynative", "train.best_by": "accuracy"}
    result = zoo_core.train("bert-glue", preset="tiny", steps=70, eval_every=7, options=options)
    scored = [line["metrics"] for line in logged(result.run) if "metrics" in line]
    equals = [each["loss"] for each in scored if each["accuracy"] == max(each["accuracy"] for each in scored)]
    assert result.metrics["loss"] == min(equals) < equals[0]


@pytest.mark.end_to_end
def test_early_stopping_holds_across_a_resume(worsening):
    options = {"data": worsening, "eval_every": 2, "options": {"train.patience": 3}, "out": "run", "resume": True}
    assert zoo_core.train("toy", stop_after=5, **options).step == 5
    assert zoo_core.train("toy", **options).step == 8
    assert zoo_core.train("toy", **options).step == 8


def test_a_test_split_is_scored_but_picks_nothing(worsening, zoo):
    Path("data/dev.txt").rename("data/test.txt")
    result = zoo_core.train("toy", data=worsening, eval_every=4)
    assert (result.n, Path(result.checkpoint).name) == (20, "step-20")
    assert zoo("train", "toy", "--data", worsening, "--set", "train.patience=2").refused("dev split")


def test_with_nothing_to_score_on_a_tenth_is_held_out(zoo):
    done = zoo("train", "toy", "--data", write_numbers(Path("mine.txt"), 200), "--out", "run", "--json")
    assert "a tenth" in done.err and "on 180 rows" in done.err
    assert (done.json["n"], done.json["demo"]) == (20, False)
    assert zoo("eval", "run", "--json").json["metrics"] == done.json["metrics"]
    assert zoo("eval", "run", "--data", "mine.txt", "--json").json["n"] == 200


def test_no_eval_trains_on_every_row_and_scores_none(zoo):
    done = zoo("train", "toy", "--data", write_numbers(Path("mine.txt"), 200), "--no-eval", "--out", "run", "--json")
    assert "on 200 rows" in done.err and (done.json["n"], done.json["metrics"]) == (0, {})
    assert zoo("eval", "run").refused("held out none", "--data")


@pytest.mark.end_to_end
@pytest.mark.parametrize("cells", [[], ["--set", "wrap_cells.dynamic-loss-scale.start=4"]])
def test_a_loss_that_is_not_finite_stops_the_run(zoo, cells):
    rows = write_numbers(Path("mine.txt"), 40).read_text()
    Path("mine.txt").write_text(rows + "1 1 1 1e38\n" * 40)
    arguments = ["--no-eval", "--save-every", 1, "--set", "train.shuffle=false", "--out", "run", *cells]
    assert zoo("train", "toy", "--data", "mine.txt", *arguments).refused("step 8" if cells else "step 6")
    assert all(np.isfinite(tensor).all() for tensor in last_tensors("run").values())
    assert json.loads(Path("run/run.json").read_text())["status"] == "failed"


def test_weights_that_are_not_finite_are_never_saved(zoo):
    assert zoo(
        "train", "toy", "--lr", 3e38, "--set", "optimizer.name=momentum", "--save-every", 1, "--out", "run"
    ).refused("step 1", "NaN")
    assert steps_saved("run") == []


@pytest.mark.end_to_end
def test_a_run_that_is_stopped_at_its_start_makes_no_update_and_resumes():
    class Stopper(zoo_core.Callback):
        def on_start(self, state):
            state.stop()

    assert zoo_core.train("toy", callbacks=[Stopper()], out="run").step == 0
    zoo_core.train("toy", out="run", resume=True)
    assert losses("run") == losses(zoo_core.train("toy").run)


def test_a_callback_sees_the_run_and_can_stop_it():
    events = []

    class Watcher(zoo_core.Callback):
        def on_start(self, state):
            events.append(("start", state.step, state.total_steps))

        def on_step(self, state):
            events.append(("step", state.step, state.loss))
            if state.step == 2:
                state.stop()

        def on_evaluation(self, state, metrics):
            events.append(("evaluation", state.step, metrics))

        def on_checkpoint(self, state, folder):
            events.append(("checkpoint", state.step, folder.name))

        def on_end(self, state):
            events.append(("end", state.step))

    result = zoo_core.train("toy", eval_every=2, callbacks=[Watcher()], out="run")
    first, second = losses("run")
    assert events == [
        ("start", 0, 20), ("step", 1, first), ("step", 2, second),
        ("evaluation", 2, result.metrics), ("checkpoint", 2, "step-2"), ("end", 2),
    ]  # fmt: skip


def test_a_long_run_says_how_long_and_offers_the_cpu_preset(zoo, monkeypatch):
    from toy_plugin import Toy

    monkeypatch.setitem(Toy.presets, "cpu", {})
    said = zoo("train", "toy", "--steps", 10**9, "--stop-after", 6).err
    assert re.search(r"about [\d.]+ days more", said) and "--preset cpu" in said


def test_a_dry_run_writes_nothing(zoo):
    assert "20 steps of 8" in zoo("train", "toy", "--dry-run").err
    assert list(Path().iterdir()) == []


def test_a_new_run_overwrites_nothing(zoo):
    zoo_core.train("toy", steps=1, out="run")
    assert zoo("train", "toy", "--out", "run").refused("--resume")
    Path("mine").mkdir()
    Path("mine/config.toml").write_text("mine")
    assert zoo("train", "toy", "--out", "mine", "--resume").refused("config.toml")
    assert Path("mine/config.toml").read_text() == "mine"


def test_one_process_holds_a_run(zoo):
    outcomes = []

    class Intruder(zoo_core.Callback):
        def on_start(self, state):
            outcomes.append(zoo("train", "toy", "--out", "run", "--resume"))

    zoo_core.train("toy", steps=1, out="run", callbacks=[Intruder()])
    assert outcomes[0].refused("Another process")


def test_a_run_of_a_later_format_names_the_version_it_needs(zoo):
    record = Path(zoo_core.train("toy", steps=1, out="run").run, "run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 3, "versions": {"mindzoo": "9.1"}}))
    assert zoo("eval", "run").refused("format 3", "9.1")
