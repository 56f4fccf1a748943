"""Among many workers, one posts the jobs for all, so that only it has to follow every result.

The role saves work and guards nothing: whoever holds the run's lock can plan safely.
"""

import os
import uuid
from contextlib import suppress

from nas_mask.base.files import write_text
from nas_mask.base.nfs import read_dated, retrying
from nas_mask.jobs.board import Board, lease_seconds
from nas_mask.jobs.pace import count_workers

_WORKERS_PER_SPARE_JOB = 4
_SHARE_OF_LEASE = 1 / 6  # a silent planner is soon replaced, since two at once do no harm


class PlannerRole:
    """A file names the planner, and its modification time is the heartbeat."""

    def __init__(self, board: Board, takes_part: bool) -> None:
        self._board, self._path, self._name = board, board.folder / ".planner", uuid.uuid4().hex
        self._takes_part, self.is_mine = takes_part, False

    def spare_jobs(self) -> int:
        """How many a planner keeps ready. If none, each worker plans for itself."""
        return count_workers(self._board) // _WORKERS_PER_SPARE_JOB if self._takes_part else 0

    def is_elsewhere(self) -> bool:
        """Whether another worker has the role. If this one has it, asking renews it."""
        if not (self._takes_part and (found := read_dated(self._path))):
            self.is_mine = False
            return False
        name, heartbeat = found
        self.is_mine = name == self._name.encode()
        if self.is_mine:
            with suppress(FileNotFoundError):
                retrying(lambda: os.utime(self._path))
            return False
        return self._board.now() - heartbeat < _SHARE_OF_LEASE * lease_seconds()

    def take(self) -> None:
        if not self.is_mine:
            write_text(self._path, self._name)
        self.is_mine = True

    def leave(self) -> None:
        if not self.is_elsewhere() and self.is_mine:
            with suppress(OSError):
                self._path.unlink()
        self.is_mine = False
