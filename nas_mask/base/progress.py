"""How long commands tell their caller what is going on."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

log = logging.getLogger("nas_mask")


class Progress(NamedTuple):
    summary: str
    done: float  # 0 to 1
    seconds_left: float | None
    front: Sequence[Any] = ()


Watcher = Callable[[Progress], None]


def unwatched(progress: Progress) -> None:
    """The default watcher."""


class TimeLeft:
    """Goes by the pace since the work first moved: set-up and resumed work say nothing of it."""

    def __init__(self, done_before: float) -> None:
        self._before = done_before
        self._first: tuple[float, float] | None = None  # when it moved, and to where

    def at(self, now: float, done: float, total: float) -> float | None:
        if self._first is None:
            if done > self._before:
                self._first = now, done
            return None
        then, done_then = self._first
        return (now - then) * (total - done) / (done - done_then) if done > done_then else None
