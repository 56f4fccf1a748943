"""Runs a search on one node: its start, its progress, and the closing pass."""

import math
import time

import numpy as np
from optuna.samplers import BaseSampler

from nas_mask.base.progress import Progress, TimeLeft
from nas_mask.deploy.targets import check_target
from nas_mask.jobs.tracking import Tracker
from nas_mask.search.front import Entry, as_table, entries, front, front_of
from nas_mask.search.halving.scheduler import HalvingScheduler
from nas_mask.search.length import settle_length
from nas_mask.search.node import Node
from nas_mask.search.retiming import calibrate, pass_seconds, retime_front
from nas_mask.search.run import REPEATS, TRIALS, Run
from nas_mask.search.scheduler import SearchScheduler
from nas_mask.search.space import Space
from nas_mask.search.status import status_of

_REFRESH_SECONDS = (1.0, 30.0)  # a large run takes longer to read, so it is read less often
_REFRESH_SHARE = 0.05  # of the time
_CLOSING_SECONDS = 6.5  # for saving and for the report


def run_search(
    node: Node,
    url: str | None,
    deadline: float,
    prefixes: tuple[str, ...],
    sampler: BaseSampler | None = None,
) -> None:
    run, progress = node.run, _SearchProgress(node, deadline)
    space = Space.parse(run.experiment.space)
    space.example()  # imports timm now, and not while other workers wait for the lock
    check_target(run.experiment.target)
    node.prepare_cache(run.searched, space.values_of("size"))
    while not node.launcher.ready:  # its imports would disturb the calibration
        node.launcher.poll(0.1)
    timings = calibrate(run)
    settle_length(node, space, deadline - time.time())
    kind = HalvingScheduler if run.experiment.strategy == "halving" else SearchScheduler
    with run.board.lock:
        scheduler = kind(run, space, url, timings, prefixes, sampler)
    node.worker().work(scheduler, progress.stop_time, progress.tick)
    with run.board.lock:
        scheduler.finish()


def close_search(run: Run) -> list[Entry]:
    """Times the front in one quiet pass, and returns it."""
    retime_front(run)
    best = front(run)
    tracker = Tracker(
        run.budget.wandb if best else None, run.board.root.name, "front", run.folder, {}
    )
    tracker.log_table("front", *as_table(best))
    tracker.finish()
    return best


class _SearchProgress:
    """Tells the node's watcher how the search stands, and keeps time for the closing pass."""

    def __init__(self, node: Node, deadline: float) -> None:
        self._node, self._began, self._deadline = node, time.time(), deadline
        self._due = self._closing = 0.0
        self._time_left: TimeLeft | None = None

    def stop_time(self) -> float:
        return self._deadline - _CLOSING_SECONDS - self._closing

    def tick(self, running: dict[str, float]) -> None:
        if (now := time.time()) < self._due:
            return
        run, spent, left = self._node.run, now - self._began, self._deadline - now
        found, counts, wanted = entries(run), status_of(run).trials, run.budget.trials
        self._closing = pass_seconds(run, found)
        self._due = now + np.clip((time.time() - now) / _REFRESH_SHARE, *_REFRESH_SECONDS)
        self._time_left = self._time_left or TimeLeft(counts.complete)
        done = spent / (spent + left) if left > 0 else 1
        under_way = sum(share for job, share in running.items() if job.startswith(TRIALS))
        if wanted:
            trained = min(wanted, counts.complete + under_way)
            done = max(done, trained / wanted)
            if (by_pace := self._time_left.at(now, trained, wanted)) is not None:
                left = min(left, by_pace)
        summary = f"trials: {counts.summary or 'starting'}"
        if any(job.startswith(REPEATS) for job in running):
            summary += "; repeating one with another seed"
        seconds_left = left if math.isfinite(left) else None
        self._node.watch(Progress(summary, min(1, done), seconds_left, front_of(run, found)))
