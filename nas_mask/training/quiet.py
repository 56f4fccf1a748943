"""A quiet slot on a shared GPU: trainings pause between steps while a network is timed."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nas_mask.base.machine import cache_dir

_DRAIN_SECONDS = 0.25


class QuietSlot:
    def __init__(self, device: torch.device) -> None:
        path = cache_dir() / f"quiet-{torch.cuda.get_device_properties(device).uuid}.lock"
        self._file = path.open("a+")  # on NFS, a shared lock needs a file that can be read

    def give_way(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_SH)
        fcntl.flock(self._file, fcntl.LOCK_UN)

    @contextmanager
    def held(self) -> Iterator[None]:
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            time.sleep(_DRAIN_SECONDS)  # for steps that are already queued
            yield
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)
