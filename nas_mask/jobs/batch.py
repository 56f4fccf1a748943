"""A fixed list of trainings, done by this process and by any workers that join."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from nas_mask.base.errors import UserError
from nas_mask.base.progress import Progress, TimeLeft, Watcher
from nas_mask.base.values import digest
from nas_mask.jobs.board import Board
from nas_mask.jobs.job import JOB_FILE, Job, Result
from nas_mask.jobs.worker import Worker


class OutOfTimeError(UserError):
    """The time ran out with trainings still to do."""


class _FixedScheduler:
    supplies_others = False

    def __init__(self, board: Board, names: tuple[str, ...]) -> None:
        self._board, self.prefixes = board, names
        self._finished: set[str] = set()

    def catch_up(self) -> None:
        """The list is fixed."""

    def extend(self) -> bool:
        return False

    def supply(self) -> None:
        """All were posted at the start."""

    def settle(self, job: str, result: Result) -> None:
        """The results stay in their folders."""

    def finished(self) -> int:
        self._finished |= set(filter(self._board.is_finished, set(self.prefixes) - self._finished))
        return len(self._finished)

    def is_done(self) -> bool:
        return self.finished() == len(self.prefixes)


def name_jobs(root: Path, parent: str, jobs: Sequence[Job], prefix: str = "") -> list[str]:
    """A folder for each job: the one where the same work already lies, or else a new one.

    Folders are matched by what they hold, so their names need not outlast a change of defaults.
    """
    stored = {
        _identity(Job.load(p.parent)): p.parent.name
        for p in root.glob(f"{parent}/{prefix}*/{JOB_FILE}")
    }
    return [f"{parent}/{stored.get(own, prefix + own)}" for own in map(_identity, jobs)]


def _identity(job: Job) -> str:
    return digest([job.spec.key, job.score_on, job.detailed])


def run_jobs(
    board: Board,
    worker: Worker,
    jobs: Mapping[str, Job],
    deadline: float,
    what: str,
    watch: Watcher,
) -> dict[str, Result]:
    """Trains those of `jobs` that have no result yet. Failures are returned, not raised."""
    with board.lock:
        for name, job in jobs.items():
            if (earlier := Result.find(board.root / name)) and earlier.is_retryable:
                board.retry(name)
            board.post(name, job)
    scheduler = _FixedScheduler(board, tuple(jobs))
    time_left = TimeLeft(scheduler.finished())

    def tick(running: dict[str, float]) -> None:
        finished = scheduler.finished()
        done = min(len(jobs), finished + sum(running.values()))
        left = time_left.at(time.time(), done, len(jobs))
        watch(Progress(f"{what}: {finished} of {len(jobs)} trained", done / len(jobs), left))

    if not scheduler.is_done():
        worker.work(scheduler, lambda: deadline, tick)
    if not scheduler.is_done():
        raise OutOfTimeError(
            f"the time ran out with {scheduler.finished()} of {len(jobs)} {what} trained. "
            "They are saved; run the same command again to go on"
        )
    return {name: result for name in jobs if (result := Result.find(board.root / name))}
