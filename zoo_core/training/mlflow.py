"""The callback for MLflow."""

import importlib.util
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zoo_core.api.callback import Callback, TrainState
from zoo_core.base.console import warn
from zoo_core.base.errors import UserError, first_lines, missing_extra
from zoo_core.config.layers import read_layer
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.layout import CONFIG

_RUN_ID = "zoo.id"
_SECONDS_BETWEEN_BATCHES, _LONGEST_VALUE = 10, 500


class MlFlow(Callback):
    """Logs the options, the loss, the rate and the metrics to the MLflow store that MLFLOW_TRACKING_URI names."""

    experiment: str = "zoo"
    """The experiment that the run goes into. It is made if there is none of that name."""

    def __init__(self) -> None:
        if not importlib.util.find_spec("mlflow"):
            raise missing_extra("Logging to MLflow", "mlflow", "mlflow-skinny 'numpy<2'")
        self._id, self._sent_at = "", time.monotonic()
        self._waiting: list[tuple[str, float, int, int]] = []

    def on_start(self, state: TrainState) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # or it would hold training up for minutes
        import mlflow

        try:
            self._client = mlflow.MlflowClient()
            self._id = self._open(RunFolder(state.run))
        except Exception as error:  # each store has errors of its own
            raise UserError(
                f"Cannot log to MLflow: {first_lines(error)} Set MLFLOW_TRACKING_URI, as to sqlite:///mlflow.db, "
                "and add --resume."
            ) from error

    def _open(self, run: RunFolder) -> str:
        """A resumed run goes on in the MLflow run that it began."""
        from mlflow.entities import Param, RunTag

        client, own_id = self._client, run.record.get("id", run.path.name)
        found = client.get_experiment_by_name(self.experiment)
        experiment = found.experiment_id if found else client.create_experiment(self.experiment)
        earlier = client.search_runs([experiment], f"tags.`{_RUN_ID}` = '{own_id}'")
        theirs = (
            earlier[0] if earlier else client.create_run(experiment, tags={_RUN_ID: own_id}, run_name=run.path.name)
        )
        client.update_run(theirs.info.run_id, "RUNNING")
        options = {key: _shown(value) for key, value in read_layer(run.path / CONFIG).items()}
        known = theirs.data.params  # a parameter cannot change, so a later value becomes a tag
        params = [Param(key, value) for key, value in options.items() if key not in known]
        tags = [RunTag(key, value) for key, value in options.items() if known.get(key, value) != value]
        client.log_batch(theirs.info.run_id, params=params, tags=tags)
        return theirs.info.run_id

    def on_step(self, state: TrainState) -> None:
        self._note("train", {"loss": state.loss, "lr": state.lr}, state.step)
        self._note("running", state.running, state.step)
        if time.monotonic() - self._sent_at > _SECONDS_BETWEEN_BATCHES:
            self._send()

    def on_evaluation(self, state: TrainState, metrics: Mapping[str, float]) -> None:
        self._note("eval", metrics, state.step)

    def on_checkpoint(self, state: TrainState, folder: Path) -> None:
        self._send()

    def on_end(self, state: TrainState) -> None:
        if self._id:
            self._send()
            with _tolerated():
                self._client.set_terminated(self._id, "FINISHED" if state.finished else "KILLED")

    def _note(self, group: str, values: Mapping[str, float], step: int) -> None:
        now = int(time.time() * 1000)
        self._waiting += [
            (f"{group}/{name}", value, now, step) for name, value in values.items() if math.isfinite(value)
        ]

    def _send(self) -> None:
        from mlflow.entities import Metric

        with _tolerated():
            self._client.log_batch(self._id, metrics=[Metric(*each) for each in self._waiting])
            self._waiting = []
        self._sent_at = time.monotonic()


def _shown(value: Any) -> str:
    """A URL loses its query, which may hold a key."""
    text = str(value)
    return (text.partition("?")[0] if "://" in text else text)[:_LONGEST_VALUE]


@contextmanager
def _tolerated() -> Iterator[None]:
    """A store that has gone away must not end the training."""
    try:
        yield
    except Exception as error:
        warn(f"MLflow did not take the log ({type(error).__name__}). Training goes on, and it is sent again later.")
