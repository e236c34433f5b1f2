"""The callback for MLflow, against a store in SQLite."""

from pathlib import Path

import pytest

import zoo_core
from helpers import losses

pytestmark = pytest.mark.end_to_end
OPTIONS = {"train.mode": "pynative", "callbacks.mlflow.experiment": "lines"}


def test_a_run_that_is_resumed_is_one_run_there_with_its_options_losses_and_scores(toy, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('store.db').resolve()}")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    def runs():
        return client.search_runs([client.get_experiment_by_name("lines").experiment_id])

    client = MlflowClient()
    zoo_core.train("toy", options=OPTIONS, stop_after=8, out="run")
    assert runs()[0].info.status == "KILLED"
    result = zoo_core.train("toy", steps=25, resume=True, out="run")
    (theirs,) = runs()
    assert (theirs.info.status, theirs.info.run_name) == ("FINISHED", "run")
    assert (theirs.data.params["train.steps"], theirs.data.tags["train.steps"]) == ("20", "25")
    assert theirs.data.metrics["eval/loss"] == result.metrics["loss"]
    history = client.get_metric_history(theirs.info.run_id, "train/loss")
    assert sorted((each.step, each.value) for each in history) == list(enumerate(losses("run"), 1))

    sent = MlflowClient.log_batch

    def failing(self, run, metrics=(), **others):
        if metrics:
            raise ConnectionError
        sent(self, run, **others)

    monkeypatch.setattr(MlflowClient, "log_batch", failing)
    assert "MLflow did not take the log" in zoo_core.train("toy", options=OPTIONS).warnings[0]


def test_a_store_that_cannot_be_opened_is_an_error(toy, zoo, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nothing://here")
    assert zoo("train", "toy", "--set", "callbacks.mlflow=true").refused("MLFLOW_TRACKING_URI")
