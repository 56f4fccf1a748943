"""Bounds a run's use of the disk."""

import numpy as np

from nas_mask.jobs.job import MODEL_FILE, STATE_FILE, Job, Result
from nas_mask.metrics.stored import DETECTIONS_FILE
from nas_mask.search.front import complete_trials, contenders, costs, make_entry
from nas_mask.search.pareto import best_layers
from nas_mask.search.run import Run

KEPT_CHECKPOINTS, KEPT_STATES = 100, 40


def remove_spent_states(run: Run, name: str, job: Job, result: Result) -> None:
    """After a job of the search has ended. One that may run again keeps what it would need."""
    if result.is_transient:
        return
    spent = [job.continues] if job.continues else []
    if job.kind == "rung" and result.state == "complete":
        # One that is promoted after all starts again, and comes to the same weights.
        waiting = [
            own.latest for own in run.trials(superseded=True) if own.is_waiting and own.scores
        ]
        waiting.sort(key=lambda record: record.result.finished if record.result else 0)
        spent += [record.name for record in waiting[:-KEPT_STATES]]
    else:
        spent.append(name)
    for folder in spent:
        (run.folder / folder / STATE_FILE).unlink(missing_ok=True)


def remove_useless_weights(run: Run) -> None:
    """Keeps the front and the fronts behind it, which another target may prefer."""
    records, timings = complete_trials(run), run.timings(run.experiment.target)
    if len(records) <= KEPT_CHECKPOINTS or timings is None:
        return
    wanted = {number for own in run.all_timings() for number in own.latency_ms}
    found = [make_entry(run, record, record, timings) for record in records]
    wanted |= {own.trial for own in contenders(run, found)}
    kept = best_layers(costs(found, run.experiment.objectives), KEPT_CHECKPOINTS)
    for place in np.flatnonzero(~kept):
        for file in (MODEL_FILE, DETECTIONS_FILE) if records[place].number not in wanted else ():
            (run.folder / records[place].name / file).unlink(missing_ok=True)
