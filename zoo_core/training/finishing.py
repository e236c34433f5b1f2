"""What happens around the loop on rank 0: the run's status, its result, and any export."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import asdict, replace

from zoo_core.bars import row_progress
from zoo_core.console import say
from zoo_core.errors import Interrupted
from zoo_core.runs.checkpoints import WEIGHTS, Checkpoint
from zoo_core.runs.folder import EXPORT, RunFolder
from zoo_core.runs.result import Result
from zoo_core.runs.trained import load
from zoo_core.training.comparison import compare
from zoo_core.training.job import Job
from zoo_core.training.loop import Loop
from zoo_core.training.summary import print_summary
from zoo_core.weights.loading import load_weights


def run_to_result(loop: Loop, job: Job, run: RunFolder) -> Result:
    journal, state = loop.journal, loop.journal.state
    again = f"Continue with: zoo train {job.config.name} --out {shlex.quote(run.name)} --resume"
    try:
        loop.run()
    except KeyboardInterrupt as interrupt:
        run.update(status="interrupted")
        saved = f", and saved at step {state.step}" if isinstance(interrupt, Interrupted) else ""
        say(f"Interrupted{saved}. {again}")
        raise
    except Exception:
        run.update(status="failed")
        raise
    finished = state.step == state.total_steps or journal.out_of_patience
    run.update(status="finished" if finished else "stopped")
    best = run.checkpoints.best()
    assert best is not None
    with job.computing():
        result = result_of(job, run, state.step, best, _metrics_of(job, best), journal.progress.examples_per_second)
        if finished and job.scorer and job.task.teacher:
            load_weights(job.task.network, best.read(WEIGHTS), str(best.folder))
            result = replace(result, comparison=compare(job.task, job.task.teacher, job.scorer, config=job.config))
    run.update(result=asdict(result))
    print_summary(run, result, best.step)
    if finished and (export := job.config.export).format:
        (run.path / EXPORT).mkdir(exist_ok=True)
        model, file = load(run.path, device=job.config.train.device), run.path / EXPORT / f"model.{export.format}"
        model.export(export.format, file, batch_size=export.batch_size, length=export.length)
    say(f"The run is in {run.name}." if finished else f"Stopped and saved at step {result.step}. {again}")
    return result


def _metrics_of(job: Job, checkpoint: Checkpoint) -> dict[str, float]:
    if job.scorer is None:
        return {}
    if known := checkpoint.manifest["progress"]["metrics"]:
        return {name: math.nan if value is None else value for name, value in known.items()}
    # Outside the loop, so that stopping at some step cannot make that step the best of the run.
    load_weights(job.task.network, checkpoint.read(WEIGHTS), str(checkpoint.folder))
    with row_progress("Evaluating", job.scorer.total_rows) as advance:
        return job.scorer(advance).metrics


def result_of(
    job: Job, run: RunFolder, step: int, best: Checkpoint | None, metrics: Mapping[str, float], speed: float | None
) -> Result:
    return Result(
        run=run.name,
        step=step,
        checkpoint=f"{run.name}/{best.folder.relative_to(run.path)}" if best else None,
        demo=job.config.demo,
        n=job.scorer.n if job.scorer and metrics else 0,
        metrics=metrics,
        signatures=job.task.signatures if metrics else {},
        examples_per_second=speed,
    )
