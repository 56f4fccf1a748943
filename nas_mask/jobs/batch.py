"""A fixed list of trainings, done by this process and by any workers that join."""

import time
from collections.abc import Mapping

from nas_mask.base.errors import UserError
from nas_mask.base.progress import Progress, Watcher
from nas_mask.jobs.board import Board
from nas_mask.jobs.records import RESULT_FILE, Job, Result
from nas_mask.jobs.worker import Worker


class OutOfTimeError(UserError):
    """The time ran out with trainings still to do."""


class _FixedAgenda:
    def __init__(self, board: Board, names: tuple[str, ...]) -> None:
        self._board, self.prefixes = board, names

    def extend(self) -> bool:
        return False

    def settle(self, job: str, result: Result) -> None:
        """The results stay in their folders."""

    def finished(self) -> int:
        return sum((self._board.root / name / RESULT_FILE).exists() for name in self.prefixes)

    def is_done(self) -> bool:
        return self.finished() == len(self.prefixes)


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
            if (earlier := Result.load(board.root / name)) and earlier.may_pass:
                (board.root / name / RESULT_FILE).unlink()
            board.post(name, job)
    agenda, began = _FixedAgenda(board, tuple(jobs)), time.time()
    before = agenda.finished()

    def tick(running: dict[str, float]) -> None:
        finished = agenda.finished()
        done = min(len(jobs), finished + sum(running.values()))
        left = (
            (time.time() - began) * (len(jobs) - done) / (done - before) if done > before else None
        )
        watch(Progress(f"{what}: {finished} of {len(jobs)} trained", done / len(jobs), left))

    if not agenda.is_done():
        worker.work(agenda, lambda: deadline, tick)
    if not agenda.is_done():
        raise OutOfTimeError(
            f"the time ran out with {agenda.finished()} of {len(jobs)} {what} trained. "
            "They are saved; run the same command again to go on"
        )
    return {name: result for name in jobs if (result := Result.load(board.root / name))}
