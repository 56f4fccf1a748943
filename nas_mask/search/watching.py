"""Follows a search from outside, as `status --watch` does. It takes no lock."""

import math
import time

from nas_mask.base.progress import Progress, Watcher
from nas_mask.base.signals import StopRequest
from nas_mask.search.front import front
from nas_mask.search.run import Run
from nas_mask.search.status import Status, status_of

REFRESH_SECONDS = 2.0


def follow(run: Run, watch: Watcher) -> Status:
    """Until Ctrl-C, or until the budget is met and no job is held. Queued workers are awaited."""
    with StopRequest() as stop:
        while not stop:
            run.reload()
            status = status_of(run)
            watch(progress := _progress(run, status))
            if progress.done >= 1 and not status.workers:
                break
            due = time.monotonic() + REFRESH_SECONDS
            while not stop and time.monotonic() < due:
                time.sleep(0.05)
    return status_of(run)


def _progress(run: Run, status: Status) -> Progress:
    budget, done, left = run.budget, 0.0, math.inf
    if budget.trials is not None:
        done = status.trials.complete / budget.trials if budget.trials else 1
        if per_hour := sum(worker.trained_per_hour for worker in status.workers):
            left = 3600 * max(0, budget.trials - status.trials.complete) / per_hour
    if budget.deadline and budget.seconds:
        left = min(left, budget.deadline - time.time())
        done = max(done, 1 - (budget.deadline - time.time()) / budget.seconds)
    workers = [str(worker) for worker in status.workers] or ["No worker holds a job."]
    summary = "\n".join([f"trials: {status.trials.summary or 'none yet'}", *workers])
    return Progress(summary, min(1, done), left if math.isfinite(left) else None, front(run))
