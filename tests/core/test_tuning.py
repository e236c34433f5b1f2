"""`zoo tune`."""

import json
import time
from pathlib import Path

import pytest

import zoo_core
from planted import flags, write_points
from zoo_core.tuning import search
from zoo_core.tuning.space import Space

pytestmark = pytest.mark.usefixtures("planted")
SHORT = {"train.mode": "pynative", "train.steps": 10}


def tune(rates, out="run", *, default=1e-5, noise=0.3, **more):
    options = SHORT | {"train.lr": default}
    return zoo_core.tune(
        "line", data=write_points(noise=noise), time=900, search={"train.lr": rates}, options=options, out=out, **more
    )


@pytest.mark.end_to_end
def test_a_clear_winner_replaces_the_defaults_and_is_scored_on_rows_that_no_trial_has_seen(zoo, monkeypatch):
    seen, set_up = set(), zoo_core.tuning.fits.set_up_new

    def noting(*arguments, **options):
        job = set_up(*arguments, **options)
        seen.update(job.splits.train.places, job.splits.scored[0].places)
        return job

    monkeypatch.setattr("zoo_core.tuning.fits.set_up_new", noting)
    result = tune([1e-5, 0.3, 1e38])
    assert result.trials[0]["options"] == {} and len(result.trials) == 3
    assert {trial["status"][:6] for trial in result.trials[1:]} == {"comple", "failed"}
    assert result.tuning["options"] == {"train.lr": 0.3} and result.tuning["interval"][0] > 0
    assert "On 108 rows that did not choose it" in result.tuning["verdict"]
    plain = zoo_core.train("line", data="points.csv", lr=0.3, eval_every=0, options=SHORT, out="plain")
    assert (result.n, result.metrics) == (plain.n, plain.metrics) and len(seen) == 200 - result.n
    assert [path.name for path in Path("run").rglob("step-*")] == ["step-10"] and not Path("run/zoo-workspace").exists()
    assert zoo("show", "run", "--json").json["options"]["train.lr"] == {"value": 0.3, "from": "zoo tune"}
    assert zoo("tune", "line", "--time", 9, "--out", "run", "--resume", "--json").json["trials"] == result.trials
    assert zoo("tune", "line", "--time", 9, "--out", "plain", "--resume").refused("not tuned")


@pytest.mark.end_to_end
def test_a_trial_that_is_best_by_luck_does_not_replace_the_defaults():
    result = tune("0.1:0.9", default=0.3, noise=1.5, trials=8)
    assert result.tuning["best"] != 1 and result.tuning["options"] == {}
    assert result.tuning["interval"][0] < 0 < result.tuning["interval"][1]
    assert "stopped early" in {trial["status"] for trial in result.trials}
    assert "lr = 0.3\n" in Path("run/config.toml").read_text()


@pytest.mark.end_to_end
def test_after_a_kill_it_goes_on_to_the_result_of_an_unbroken_search(zoo, monkeypatch):
    fits, fit = [], search.fit

    def dying(*arguments, **options):
        fits.append(arguments[2].partition(" (")[0])
        if len(fits) in (4, 9):  # in the second trial, and while the best is checked
            raise KeyboardInterrupt
        return fit(*arguments, **options)

    unbroken = tune("0.01:1", "unbroken", trials=3)
    monkeypatch.setattr(search, "fit", dying)
    with pytest.raises(KeyboardInterrupt):
        tune("0.01:1", trials=3)
    again = ("tune", "line", "--time", 900, "--trials", 3, "--out", "run", "--resume", "--json")
    assert zoo(*again, "--search", "train.lr=1,2").refused("another --search")
    assert zoo(*again).status == 130
    resumed = zoo(*again).json
    assert fits.count("Trial 1, fold 1") == 1 and fits.count("Trial 3, fold 1") == 1
    assert (resumed["metrics"], resumed["tuning"]) == (unbroken.metrics, unbroken.tuning)
    assert [(each["options"], each["score"]) for each in resumed["trials"]] == [
        (each["options"], each["score"]) for each in unbroken.trials
    ]


@pytest.mark.parametrize(("seconds", "fewest_trials"), [(600, 3), (45, 1)])
@pytest.mark.end_to_end
def test_it_keeps_to_its_time_on_a_clock_that_only_updates_move(seconds, fewest_trials, zoo, monkeypatch):
    clock, update = [0.0], zoo_core.training.trainer.Trainer._update

    def ticking(self, *arguments, **options):
        clock[0] += 3
        update(self, *arguments, **options)

    monkeypatch.setattr(zoo_core.training.trainer.Trainer, "_update", ticking)
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr("zoo_core.tuning.tune.monotonic", lambda: clock[0])
    searched = ("--search", "train.steps=5:200")
    result = zoo(
        "tune", "line", "--data", write_points(), "--time", seconds, *flags(SHORT), *searched, "--out", "run", "--json"
    ).json
    assert clock[0] <= seconds and json.loads(Path("run/run.json").read_text())["status"] == "finished"
    assert len(result["trials"]) >= fewest_trials and "too slow" in {trial["status"] for trial in result["trials"]}
    assert any("no time to search" in warning for warning in result["warnings"]) == (fewest_trials == 1)


@pytest.mark.end_to_end
def test_a_recipe_declares_the_space_less_what_the_user_has_decided(zoo):
    done = zoo("tune", "line", "--data", write_points(), "--time", 900, "--trials", 1, *flags(SHORT), "--json")
    assert "Searching train.lr=0.0025:0.08 train.batch_size=32" in done.err and "train.steps" not in done.err
    assert done.json["tuning"]["verdict"].startswith("The defaults stay")


def test_values_are_lists_or_ranges_of_the_options_own_type():
    values = {
        "train.epochs": "1:8",
        "optimizer.weight_decay": "0:1",
        "train.freeze": "[a,b],[]",
        "schedule.name": "step",
    }
    found = Space(values, "line", {}).distributions
    assert [type(each).__name__[:3] for each in found.values()] == ["Int", "Flo", "Cat", "Cat"]
    assert (found["train.epochs"].log, found["optimizer.weight_decay"].log) == (True, False)
    assert Space({"train.freeze": "[a,b],[]"}, "line", {}).every() == [
        {"train.freeze": ["a", "b"]},
        {"train.freeze": []},
    ]


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--search=train.lrr=1,2", "Did you mean 'train.lr'"),
        ("--search=train.lr=1:0.1", "must rise"),
        ("--search=train.lr=fast,slow", "cannot be 'fast'"),
        ("--search=train.seed=1,2", "cannot be searched"),
        ("--set=train.workers=2", "one process"),
    ],
)
def test_a_search_that_cannot_work_is_refused_at_once(flag, cause, zoo):
    assert zoo("tune", "line", "--data", write_points(), "--time", 900, flag, "--out", "run").refused(cause)
    assert not Path("run").exists()
