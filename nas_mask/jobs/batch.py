"""A fixed list of trainings, done by this process and by any workers that join."""

import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from nas_mask.base.errors import UserError
from nas_mask.base.progress import Progress, TimeLeft, Watcher
from nas_mask.base.values import digest
from nas_mask.data.shape import SMALLEST_SIDE
from nas_mask.jobs.board import Board
from nas_mask.jobs.job import JOB_FILE, Job, Result
from nas_mask.jobs.worker import Worker
from nas_mask.training.recipe import Recipe
from nas_mask.training.spec import TrainSpec

if TYPE_CHECKING:
    from nas_mask.models.architecture import Architecture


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

    def finished(self) -> set[str]:
        self._finished |= set(filter(self._board.is_finished, set(self.prefixes) - self._finished))
        return self._finished

    def is_done(self) -> bool:
        return len(self.finished()) == len(self.prefixes)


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


def _shares_of_work(jobs: Mapping[str, Job]) -> dict[str, float]:
    """Of trainings by steps, work is taken to grow as MACs, batch and steps do."""
    work = dict.fromkeys(jobs, 1)
    if len(jobs) > 1 and all(job.spec.steps for job in jobs.values()):
        work = {name: _work(job.spec) for name, job in jobs.items()}
    total = sum(work.values())
    return {name: own / total for name, own in work.items()}


def _work(spec: TrainSpec) -> int:
    from nas_mask.models.architecture import Architecture

    design = Architecture.parse(spec.architecture)
    macs = _macs(design.replace(size=SMALLEST_SIDE))
    return macs * design.size.area * Recipe.parse(spec.recipe).batch * (spec.steps or 1)


@cache
def _macs(design: "Architecture") -> int:
    from nas_mask.metrics.cost import count_macs
    from nas_mask.models.network import Network

    return count_macs(Network(design, classes=1))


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
    # The longest first, or one of them would end alone while the other slots stand idle.
    shares = _shares_of_work(jobs)
    scheduler = _FixedScheduler(board, tuple(sorted(jobs, key=lambda name: -shares[name])))
    time_left = TimeLeft(sum(share for name, share in shares.items() if board.is_finished(name)))

    def tick(running: dict[str, float]) -> None:
        finished = scheduler.finished()
        progress = running | dict.fromkeys(finished, 1.0)
        done = min(1, sum(share * progress.get(name, 0) for name, share in shares.items()))
        left = time_left.at(time.time(), done, 1)
        watch(Progress(f"{what}: {len(finished)} of {len(jobs)} trained", done, left))

    if not scheduler.is_done():
        worker.work(scheduler, lambda: deadline, tick)
    if not scheduler.is_done():
        raise OutOfTimeError(
            f"the time ran out with {len(scheduler.finished())} of {len(jobs)} {what} trained. "
            "They are saved; run the same command again to go on"
        )
    return {name: result for name in jobs if (result := Result.find(board.root / name))}
