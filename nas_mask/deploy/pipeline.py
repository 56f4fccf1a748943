"""Overlaps the stages of a job on threads. OpenCV and the runtimes release the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

from nas_mask.base.machine import usable_cores
from nas_mask.deploy.backends import backend_of
from nas_mask.deploy.detector import Detector

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_WORKERS = 4  # each holds whole images, and one thread decodes a video anyway


def worker_count() -> int:
    return min(usable_cores(), _MOST_WORKERS)


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """Like `map`, on threads that stay only a few items ahead of the caller."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class DetectorPool:
    """Copies of a model for worker threads, since a runtime serves one caller at a time."""

    def __init__(self, path: Path, parallel: bool) -> None:
        """On small networks, a copy for each core is faster than one that spreads over them."""
        self.workers = worker_count() if parallel else 1
        copies = self.workers if backend_of(path).releases_gil else 1
        self.first = Detector.load(path, threads=1 if copies > 1 else None)
        self._idle: SimpleQueue[Detector] = SimpleQueue()
        self._idle.put(self.first)
        for _ in range(copies - 1):
            self._idle.put(Detector.load(path, threads=1))

    @contextmanager
    def borrow(self) -> Iterator[Detector]:
        detector = self._idle.get()
        try:
            yield detector
        finally:
            self._idle.put(detector)
