"""Keeps this machine's slots busy with a run's jobs."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from filelock import Timeout

from nas_mask.base.errors import DiskError, Interrupted, UserError
from nas_mask.base.files import staged_in
from nas_mask.base.nfs import freshly
from nas_mask.base.progress import log
from nas_mask.base.signals import StopRequest
from nas_mask.jobs.board import Board, Lease, lease_seconds
from nas_mask.jobs.job import LOG_FILE, STATE_FILE, FailureKind, Result
from nas_mask.jobs.launcher import ADMIT_SIGNAL, Launcher, Process
from nas_mask.jobs.pace import PaceMeter
from nas_mask.jobs.resources import Slot

HANG_VARIABLE = "NAS_MASK_HANG_SECONDS"
MAX_CRASHES = 3  # in a row, without a new checkpoint
_SAVE_GRACE = 4.0
_IDLE_SECONDS, _CATCH_UP_SECONDS = 0.5, 5.0
_FROZEN_SECONDS = 3.0  # between two looks at the trials; longer, and the worker itself stood still
# Factors on the estimates of memory, after a training was short of it and after one was not.
_MORE_CAUTION, _LESS_CAUTION = 1.5, 0.95


class Scheduler(Protocol):
    """What there is to do. The worker holds the run's lock around all but `catch_up`."""

    prefixes: tuple[str, ...]  # of the jobs that this worker takes

    @property
    def supplies_others(self) -> bool:
        """Whether `supply` is due even while this worker's slots are full."""

    def catch_up(self) -> None:
        """Reads what other workers have done, so that less is left to do under the lock."""

    def extend(self) -> bool:
        """Posts new jobs, if there should be any."""

    def supply(self) -> None:
        """Posts jobs in advance, if other workers rely on this one for them."""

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
    slot: Slot
    process: Process
    saved: int | None  # when its state had last been saved, as it started
    admitted: bool  # or it waits for memory
    renewed: float = field(default_factory=time.monotonic)
    hung: bool = False
    lost: bool = False

    @property
    def alone(self) -> bool:
        """A job's last try has the worker to itself, so that no neighbour is to blame."""
        return self.lease.crashes >= MAX_CRASHES - 1

    @property
    def is_waiting(self) -> bool:
        return not self.admitted and self.process.needs is not None


class Worker:
    def __init__(self, board: Board, launcher: Launcher, slots: list[Slot], **options: Any) -> None:
        self._board, self._launcher, self._slots, self._options = board, launcher, slots, options
        self._running: dict[int, _Running] = {}  # by slot, in order of arrival
        self._caution = 1.0
        self._hang_seconds = float(os.environ.get(HANG_VARIABLE, 600))
        gpus = len({gpu for slot in slots for gpu in slot.gpus})
        self._pace = PaceMeter(board, f"{gpus} GPU{'s' * (gpus > 1)}" if gpus else "CPU")

    def work(
        self,
        scheduler: Scheduler,
        deadline: Callable[[], float],
        tick: Callable[[dict[str, float]], None],
    ) -> None:
        """Until the scheduler is done or the deadline comes. `tick` hears each job's progress."""
        stopped = threading.Event()
        heart = threading.Thread(target=self._beat, args=(stopped,), daemon=True)
        heart.start()
        with StopRequest() as stop:
            try:
                self._loop(scheduler, lambda: bool(stop) or time.time() >= deadline(), tick)
            except OSError as error:
                raise DiskError(f"{self._board.root}: cannot be used ({error})") from error
            finally:
                try:
                    self._wind_down()
                finally:
                    stopped.set()
                    heart.join(1)
                    self._pace.close()
        if stop:
            raise Interrupted("Running trainings were saved.", stop.received)

    def _loop(
        self,
        scheduler: Scheduler,
        over: Callable[[], bool],
        tick: Callable[[dict[str, float]], None],
    ) -> None:
        looked, caught_up, self._watched = 0.0, 0.0, time.monotonic()
        while not over():
            self._launcher.poll(0.1)
            self._watch()
            self._admit()
            ended = [n for n, own in self._running.items() if own.process.exit is not None]
            has_room = self._launcher.ready and len(self._running) < len(self._slots)
            is_due = time.monotonic() > looked + _IDLE_SECONDS
            if ended or (is_due and (has_room or scheduler.supplies_others)):
                if time.monotonic() > caught_up + _CATCH_UP_SECONDS:
                    scheduler.catch_up()
                    caught_up = time.monotonic()
                # Idle workers do not queue for the lock, since they would crowd out the others.
                patience = 1 if ended or scheduler.supplies_others else 0
                with suppress(Timeout), self._board.lock.acquire(patience, poll_interval=0.02):
                    for number in ended:
                        self._collect(self._running.pop(number), scheduler)
                    self._fill(scheduler, over)
                    if not over():
                        scheduler.supply()
                    if not self._running and scheduler.is_done():
                        return
                looked = time.monotonic()
            tick(self._progress())

    def _progress(self) -> dict[str, float]:
        running = list(self._running.values())
        return {own.lease.job: own.process.metrics.get("progress", 0) for own in running}

    def _fill(self, scheduler: Scheduler, over: Callable[[], bool]) -> None:
        for number, slot in enumerate(self._slots):
            running = self._running.values()
            if over() or any(own.alone for own in running):
                return
            is_full = any(own.is_waiting and own.slot.gpus == slot.gpus for own in running)
            if number in self._running or is_full:
                continue
            if (lease := next_lease(self._board, scheduler, slot.ranks)) is None:
                return
            root, saved, asks = self._board.root, self._saved(lease), len(self._slots) > 1
            process = self._launcher.start(
                root, root / lease.job, slot, self._board.fence(lease), asks, **self._options
            )
            self._running[number] = _Running(lease, slot, process, saved, admitted=not asks)

    def _admit(self) -> None:
        """Lets waiting trainings begin, in turn, as far as each device's memory goes."""
        live = [own for own in self._running.values() if own.process.exit is None]
        full = set()
        for own in (own for own in live if own.is_waiting):
            others = [other for other in live if other.admitted]
            beside = [other.process.needs or 0 for other in others if other.slot == own.slot]
            needed = self._caution * (sum(beside) + (own.process.needs or 0))
            fits = not beside or own.slot.room is None or needed <= own.slot.room
            crowds = others and any(one.alone for one in (own, *others))
            if fits and not crowds and own.slot.gpus not in full:
                own.admitted = True
                self._launcher.signal(own.process, ADMIT_SIGNAL)
            else:
                full.add(own.slot.gpus)

    def _collect(self, running: _Running, scheduler: Scheduler) -> None:
        lease = running.lease
        result = Result.find(self._board.root / lease.job)
        self._pace.end(lease.job, None if running.lost else result)
        if not self._board.renew(lease):
            log.warning("%s: another worker has taken it over.", lease.job)
        elif result := result or self._after_a_crash(running):
            self._caution = max(1, self._caution * _LESS_CAUTION)
            self._board.close(lease.job)
            scheduler.settle(lease.job, result)

    def _after_a_crash(self, running: _Running) -> Result | None:
        """Frees a job that ended without a result, or else records its failure."""
        lease, process = running.lease, running.process
        failure, ending = _ending(process)
        crashes = lease.crashes if self._saved(lease) == running.saved else 0
        # A signal from outside, as at pre-emption, is not the trial's fault.
        if process.exit not in (0, -signal.SIGTERM) and not (process.fatal or running.lost):
            crashes += 1
            if failure != "error" and any(own.admitted for own in self._running.values()):
                self._caution *= _MORE_CAUTION
        if not running.hung and crashes < MAX_CRASHES:
            self._board.release(lease, crashes)
            if process.fatal and not running.lost:
                raise UserError(process.fatal)
            log.warning("%s: %s; it goes on from its checkpoint.", lease.job, ending)
            return None
        cause = f"{ending}; {MAX_CRASHES} times, see {lease.job}/{LOG_FILE}"
        if running.hung:
            failure, cause = "timed_out", f"timed out: no progress for {self._hang_seconds:g} s"
        host, now = socket.gethostname(), time.time()
        result = Result(state="failed", failure=failure, cause=cause, finished=now, host=host)
        with staged_in(self._board.fence(lease)):
            result.save(self._board.root / lease.job)
        return result

    def _saved(self, lease: Lease) -> int | None:
        with suppress(FileNotFoundError):
            state = self._board.root / lease.job / STATE_FILE
            return freshly(state, state.stat).st_mtime_ns
        return None

    def _watch(self) -> None:
        """Counts the trainings' steps, and ends those that hang or are no longer ours."""
        now = time.monotonic()
        gap, self._watched = now - self._watched, now
        for own in self._running.values():
            if "step" in own.process.metrics:
                self._pace.see(own.lease.job, own.process.metrics["step"])
            # Time does not count while Slurm suspends the job, or the disk stalls.
            if gap > _FROZEN_SECONDS or own.is_waiting:
                own.process.heard = min(now, own.process.heard + gap)
            own.hung = own.hung or now > own.process.heard + self._hang_seconds
            if own.process.exit is None and (own.hung or own.lost):
                self._launcher.signal(own.process, signal.SIGKILL)

    def _beat(self, stopped: threading.Event) -> None:
        while not stopped.wait(lease_seconds() / 12):
            for own in list(self._running.values()):
                try:
                    own.lost |= not self._board.renew(own.lease)
                    own.renewed = time.monotonic()
                except OSError:  # by now, others may rightly take the job
                    own.lost |= time.monotonic() > own.renewed + lease_seconds()
            with suppress(DiskError):
                self._pace.note(self._progress())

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
        if self._running:
            # Without the lock or the disk, the leases simply expire.
            with suppress(Timeout, OSError), self._board.lock.acquire(timeout=_SAVE_GRACE):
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
