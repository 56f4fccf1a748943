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
