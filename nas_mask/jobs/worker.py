"""Keeps this machine's slots busy with a run's jobs."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from filelock import Timeout

from nas_mask.base.errors import Interrupted, UserError
from nas_mask.base.progress import log
from nas_mask.base.signals import StopRequest
from nas_mask.jobs.board import Board, Lease, lease_seconds
from nas_mask.jobs.job import LOG_FILE, FailureKind, Result
from nas_mask.jobs.launcher import Launcher, Process
from nas_mask.jobs.resources import Slot

HANG_VARIABLE = "NAS_MASK_HANG_SECONDS"
MAX_CRASHES = 3
_SAVE_GRACE = 4.0
_IDLE_SECONDS = 0.5


class Scheduler(Protocol):
    """What there is to do. The worker holds the run's lock around `extend` and `settle`."""

    prefixes: tuple[str, ...]  # of the jobs that this worker takes

    def extend(self) -> bool:
        """Posts new jobs, if there should be any."""

    def settle(self, job: str, result: Result) -> None:
        """Hears of a job that this worker finished."""

    def is_done(self) -> bool: ...


def next_lease(board: Board, scheduler: Scheduler, ranks: int) -> Lease | None:
    """Of an open job, or else of a new one."""
    lease = board.claim(scheduler.prefixes, ranks)
    return lease or (board.claim(scheduler.prefixes, ranks) if scheduler.extend() else None)


@dataclass
class _Running:
    lease: Lease
    process: Process
    hung: bool = False


class Worker:
    def __init__(self, board: Board, launcher: Launcher, slots: list[Slot], **options: Any) -> None:
        self._board, self._launcher, self._slots, self._options = board, launcher, slots, options
        self._running: dict[int, _Running] = {}
        self._lost: set[Lease] = set()
        # Jobs that twice lacked memory. Their last try is alone, so no neighbour is to blame.
        self._needing_room: set[str] = set()
        self._hang_seconds = float(os.environ.get(HANG_VARIABLE, 600))

    def work(
        self,
        scheduler: Scheduler,
        deadline: Callable[[], float],
        tick: Callable[[dict[str, float]], None],
    ) -> None:
        """Until the scheduler is done or the deadline comes. `tick` hears each job's progress."""
        stopped = threading.Event()
        threading.Thread(target=self._beat, args=(stopped,), daemon=True).start()
        with StopRequest() as stop:
            try:
                self._loop(scheduler, lambda: bool(stop) or time.time() >= deadline(), tick)
            finally:
                self._wind_down()
                stopped.set()
        if stop:
            raise Interrupted("Running trainings were saved.", stop.received)

    def _loop(
        self,
        scheduler: Scheduler,
        over: Callable[[], bool],
        tick: Callable[[dict[str, float]], None],
    ) -> None:
        looked = 0.0
        while not over():
            self._launcher.poll(0.1)
            self._end_strays()
            ended = [n for n, own in self._running.items() if own.process.exit is not None]
            has_room = self._launcher.ready and len(self._running) < len(self._slots)
            if ended or (has_room and time.monotonic() > looked + _IDLE_SECONDS):
                try:
                    with self._board.lock.acquire(timeout=1, poll_interval=0.02):
                        for number in ended:
                            self._collect(self._running.pop(number), scheduler)
                        self._fill(scheduler, over)
                        if not self._running and scheduler.is_done():
                            return
                    looked = time.monotonic()
                except Timeout:
                    pass
            running = self._running.values()
            tick({own.lease.job: own.process.metrics.get("progress", 0) for own in running})

    def _fill(self, scheduler: Scheduler, over: Callable[[], bool]) -> None:
        for number, slot in enumerate(self._slots):
            if number in self._running or over():
                continue
            if any(own.lease.job in self._needing_room for own in self._running.values()):
                return
            lease = next_lease(self._board, scheduler, slot.ranks)
            if lease is None:
                return
            if lease.job in self._needing_room and self._running:
                self._board.release(lease)
                return
            root = self._board.root
            process = self._launcher.start(root, root / lease.job, slot, **self._options)
            self._running[number] = _Running(lease, process)

    def _collect(self, running: _Running, scheduler: Scheduler) -> None:
        lease, process = running.lease, running.process
        folder = self._board.root / lease.job
        result = Result.find(folder)
        if result is None:
            if not self._board.renew(lease):
                return
            # A signal from outside, as at pre-emption, is not the trial's fault.
            crashed = process.exit not in (0, -signal.SIGTERM) and not process.fatal
            if not running.hung and lease.crashes + crashed < MAX_CRASHES:
                self._board.release(lease, crashed)
                if process.fatal:
                    raise UserError(process.fatal)
                failure, ending = _ending(process)
                if failure != "error" and lease.crashes + crashed == MAX_CRASHES - 1:
                    self._needing_room.add(lease.job)
                log.warning("%s: %s; it goes on from its checkpoint.", lease.job, ending)
                return
            failure, ending = _ending(process)
            cause = f"{ending}; {MAX_CRASHES} times, see {lease.job}/{LOG_FILE}"
            if running.hung:
                failure, cause = "timed_out", f"timed out: no progress for {self._hang_seconds:g} s"
            host, now = socket.gethostname(), time.time()
            result = Result(state="failed", failure=failure, cause=cause, finished=now, host=host)
            result.save(folder)
        for leftover in folder.glob(".*.ckpt"):
            leftover.unlink()
        self._board.close(lease.job)
        scheduler.settle(lease.job, result)

    def _end_strays(self) -> None:
        for own in self._running.values():
            own.hung = own.hung or time.monotonic() > own.process.heard + self._hang_seconds
            if own.process.exit is None and (own.hung or own.lease in self._lost):
                self._lost.discard(own.lease)
                self._launcher.signal(own.process, signal.SIGKILL)

    def _beat(self, stopped: threading.Event) -> None:
        while not stopped.wait(lease_seconds() / 12):
            for own in list(self._running.values()):
                if not self._board.renew(own.lease) and not Result.find(
                    self._board.root / own.lease.job
                ):
                    self._lost.add(own.lease)

    def _wind_down(self) -> None:
        """Lets each training save, then frees its job for the next worker."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            end = time.monotonic() + _SAVE_GRACE
            for own in self._running.values():
                self._launcher.signal(own.process, number)
            while time.monotonic() < end and any(
                o.process.exit is None for o in self._running.values()
            ):
                self._launcher.poll(0.05)
        for own in self._running.values():
            self._board.release(own.lease)
        self._running.clear()


def _ending(process: Process) -> tuple[FailureKind, str]:
    if process.memory_short:
        return "out_of_memory", process.memory_short
    if process.exit == -signal.SIGKILL:
        return "killed", "was killed, perhaps for lack of memory"
    if process.exit and process.exit < 0:
        return "error", f"died of {signal.Signals(-process.exit).name}"
    return "error", "crashed" if process.exit else "was stopped"
