"""Bounds a run's use of the disk."""

import numpy as np

from nas_mask.jobs.job import MODEL_FILE, STATE_FILE, Job, Result
from nas_mask.metrics.stored import DETECTIONS_FILE
from nas_mask.search.front import complete_trials, costs, leaders, make_entry
from nas_mask.search.pareto import best_layers
from nas_mask.search.run import Run

KEPT_CHECKPOINTS, KEPT_STATES = 100, 40
_TRIALS_PER_BATCH = 10  # weights are weeded after each


class Retention:
    def __init__(self, run: Run) -> None:
        self._run, self._batches = run, 0
        self._stateless: set[str] = set()

    def settle(self, name: str, job: Job, result: Result) -> None:
        """After a job of the search has ended. One that may run again keeps what it would need."""
        if result.is_transient:
            return
        if job.continues:
            self._remove_state(job.continues)
        if job.kind != "rung" or result.state != "complete":
            self._remove_state(name)

    def sweep(self, last: bool = False) -> None:
        """Removes what later jobs have made useless."""
        trials = self._run.trials(superseded=True)
        waiting = [own.latest for own in trials if own.scores and own.is_waiting]
        waiting.sort(key=lambda record: record.result.finished if record.result else 0)
        # One that is promoted after all starts again, and comes to the same weights.
        for record in waiting[:-KEPT_STATES]:
            self._remove_state(record.name)
        batches = len(complete_trials(self._run)) // _TRIALS_PER_BATCH
        if last or batches != self._batches:
            self._batches = batches
            remove_useless_weights(self._run)

    def _remove_state(self, job: str) -> None:
        if job not in self._stateless:
            (self._run.folder / job / STATE_FILE).unlink(missing_ok=True)
            self._stateless.add(job)


def remove_useless_weights(run: Run) -> None:
    """Keeps the front and the fronts behind it, which another target may prefer."""
    records, timings = complete_trials(run), run.timings(run.experiment.target)
    if len(records) <= KEPT_CHECKPOINTS or timings is None:
        return
    wanted = {number for own in run.all_timings() for number in own.latency_ms}
    found = [make_entry(run, record, record, timings) for record in records]
    wanted |= {own.trial for own in leaders(run, found)}
    kept = best_layers(costs(found, run.experiment.objectives), KEPT_CHECKPOINTS)
    for place in np.flatnonzero(~kept):
        for file in (MODEL_FILE, DETECTIONS_FILE) if records[place].number not in wanted else ():
            (run.folder / records[place].name / file).unlink(missing_ok=True)
