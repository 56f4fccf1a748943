"""How fast each worker goes. A worker notes it beside the leases, for `status`."""

import os
import socket
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json, write_json
from nas_mask.base.nfs import list_now
from nas_mask.base.values import Value
from nas_mask.jobs.board import Board, lease_seconds
from nas_mask.jobs.job import Job, Result

_PREFIX = ".worker-"
_NOTES_KEPT = 12  # a minute's


class Pace(Value):
    """What a worker has done since it joined."""

    device: str | None = None
    seconds: float = 0
    trained: int = 0  # to their full length
    trained_per_hour: float = 0
    steps_per_second: float = 0  # of all its trainings together, over the last minute
    progress: dict[str, float] = {}  # of each running job, from 0 to 1


class PaceMeter:
    def __init__(self, board: Board, device: str) -> None:
        self._board, self._device, self._began = board, device, time.monotonic()
        self._path = _path(board, socket.gethostname(), os.getpid())
        self._steps: dict[str, float] = {}  # where each running job was last seen
        self._trained, self._total = 0, 0.0
        self._totals = deque([(self._began, 0.0)], _NOTES_KEPT)

    def see(self, job: str, step: float) -> None:
        """A job may resume anywhere, so its steps count from its first report."""
        self._total += max(0, step - self._steps.get(job, step))
        self._steps[job] = step

    def end(self, job: str, result: Result | None) -> None:
        self._steps.pop(job, None)
        if result and result.state == "complete":
            self._trained += Job.load(self._board.root / job).kind == "full"

    def note(self, progress: dict[str, float]) -> None:
        now, (then, before) = time.monotonic(), self._totals[0]
        self._totals.append((now, self._total))
        pace = Pace(
            device=self._device,
            seconds=now - self._began,
            trained=self._trained,
            trained_per_hour=3600 * self._trained / (now - self._began),
            steps_per_second=(self._total - before) / (now - then),
            progress=progress,
        )
        write_json(self._path, pace.to_json())

    def close(self) -> None:
        """Removes this worker's note, and those of workers that were killed."""
        with suppress(OSError):
            self._path.unlink(missing_ok=True)
            for path, is_fresh in _notes(self._board).items():
                if not is_fresh:
                    path.unlink()


def count_workers(board: Board) -> int:
    """Those that are alive, and have been at work for a few seconds."""
    return sum(_notes(board).values())


def pace_of(board: Board, host: str, pid: int) -> Pace:
    """All zeros for a worker that has only just joined."""
    with suppress(UserError):
        return Pace.parse(read_json(_path(board, host, pid)))
    return Pace()


def _notes(board: Board) -> dict[Path, bool]:
    """Each worker's note, and whether it is fresh."""
    notes, oldest = {}, board.now() - lease_seconds()
    for name in list_now(board.folder):
        if name.startswith(_PREFIX):
            with suppress(OSError):  # its worker has just left
                notes[board.folder / name] = (board.folder / name).stat().st_mtime >= oldest
    return notes


def _path(board: Board, host: str, pid: int) -> Path:
    return board.folder / f"{_PREFIX}{host}-{pid}"
