"""The jobs of a run that are not finished, and who holds each.

`open/` has one small file per unfinished job. Its content is the lease; its modification time is
the heartbeat. Changes happen under one lock, which the system frees when its holder dies.

A lease comes with a fence: a folder inside the job's, where all of the job's files are staged
before they are renamed into place. Whoever takes the job over removes that folder first. The file
system itself then refuses the writes of an earlier holder, however long that one was frozen.
"""

import json
import os
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from nas_mask.base.files import write_json
from nas_mask.base.nfs import exists_now, list_now, read_dated, retrying
from nas_mask.jobs.job import JOB_FILE, RESULT_FILE, Job

LEASE_VARIABLE = "NAS_MASK_LEASE_SECONDS"
_FENCE_PREFIX = ".lease-"


def lease_seconds() -> float:
    return float(os.environ.get(LEASE_VARIABLE, 60))


def _process_space() -> str:
    """The same for processes that can see each other's pids, even among like-named containers."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


@dataclass(frozen=True)
class Lease:
    job: str  # its folder, relative to the run
    ranks: int
    holder: str = ""  # new at each claim
    host: str = ""
    space: str = ""
    pid: int = 0
    crashes: int = 0

    def suits(self, prefixes: tuple[str, ...], ranks: int) -> bool:
        return self.job.startswith(prefixes) and self.ranks == ranks


class Board:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.lock = FileLock(self.root / "lock", mode=0o666)
        self.folder = self.root / "open"
        self._space = _process_space()

    def post(self, name: str, job: Job) -> None:
        """Adds a job unless it is open or finished already. Call it under the lock."""
        folder = self.root / name
        if not exists_now(folder / JOB_FILE):
            job.save(folder)
        self.reopen(name)

    def reopen(self, name: str) -> None:
        if not exists_now(self._path(name)) and not self.is_finished(name):
            self._write(Lease(name, Job.load(self.root / name).spec.ranks))

    def retry(self, name: str) -> None:
        """Opens a failed job again; it goes on from its state. Call it under the lock."""
        (self.root / name / RESULT_FILE).unlink()
        self.reopen(name)

    def is_finished(self, name: str) -> bool:
        return exists_now(self.root / name / RESULT_FILE)

    def leases(self) -> list[Lease]:
        return [lease for lease, _ in self._heartbeats()]

    def held(self) -> list[Lease]:
        """The leases of workers that are alive."""
        now = self.now()
        return [lease for lease, beat in self._heartbeats() if self._is_held(lease, now - beat)]

    def offered(self, prefixes: tuple[str, ...], ranks: int) -> list[Lease]:
        """The open jobs that a worker with slots of `ranks` ranks may do."""
        return [lease for lease in self.leases() if lease.suits(prefixes, ranks)]

    def unclaimed(self, prefixes: tuple[str, ...], ranks: int) -> Iterator[Lease]:
        """Those of `offered` that nobody holds, or whose holder has died.

        Jobs that `prefixes` name in full come first, in that order.
        """
        now = self.now()
        for lease, beat in self._heartbeats(first=prefixes):
            if lease.suits(prefixes, ranks) and not self._is_held(lease, now - beat):
                yield lease

    def claim(self, prefixes: tuple[str, ...], ranks: int) -> Lease | None:
        """Takes the first of `unclaimed`. Call it under the lock."""
        for lease in self.unclaimed(prefixes, ranks):
            # In this order: once the old fence is gone, no result can appear any more.
            if not self._remove_fences(lease.job):
                continue
            if self.is_finished(lease.job):
                self.close(lease.job)
                continue
            host, pid = socket.gethostname(), os.getpid()
            mine = replace(lease, holder=uuid.uuid4().hex, host=host, space=self._space, pid=pid)
            self._write(mine)
            self.fence(mine).mkdir(parents=True)
            return mine
        return None

    def fence(self, lease: Lease) -> Path:
        """The folder in which the holder stages the job's files; see `staged_in`."""
        return self.root / lease.job / f"{_FENCE_PREFIX}{lease.holder}"

    def renew(self, lease: Lease) -> bool:
        """False if another worker has taken the job over."""
        current = self._read(path := self._path(lease.job))
        if current is None or current[0].holder != lease.holder:
            return False
        with suppress(FileNotFoundError):
            retrying(lambda: os.utime(path))
        return True

    def release(self, lease: Lease, crashes: int | None = None) -> None:
        """Frees a job for the next worker, if it is still ours. Call it under the lock."""
        if self.renew(lease):
            self._remove_fences(lease.job)
            crashes = lease.crashes if crashes is None else crashes
            self._write(replace(lease, holder="", crashes=crashes))

    def close(self, name: str) -> None:
        self._remove_fences(name)
        self._path(name).unlink(missing_ok=True)

    @contextmanager
    def promising_more(self) -> Iterator[None]:
        """Keeps idle workers waiting, for jobs that depend on those now open."""
        with ExitStack() as held:
            with self.lock, suppress(Timeout):
                held.enter_context(self._promise().acquire(blocking=False))
            yield

    def expects_more(self) -> bool:
        """Call it under the lock."""
        with suppress(Timeout), self._promise().acquire(blocking=False):
            return False
        return True

    def now(self) -> float:
        """By the file server's clock, since nodes' clocks disagree."""
        clock = self.folder / ".clock"
        try:
            retrying(clock.touch)
            return retrying(clock.stat).st_mtime
        except OSError:  # a run that we may only read
            return time.time()

    def _heartbeats(self, first: tuple[str, ...] = ()) -> Iterator[tuple[Lease, float]]:
        places = {self._path(job).name: place for place, job in enumerate(first)}
        names = sorted(name for name in list_now(self.folder) if not name.startswith("."))
        names.sort(key=lambda name: places.get(name, len(places)))
        return filter(None, (self._read(self.folder / name) for name in names))

    def _is_held(self, lease: Lease, silence: float) -> bool:
        if not lease.holder or silence >= lease_seconds():
            return False
        return lease.space != self._space or _is_alive(lease.pid)

    def _promise(self) -> FileLock:
        return FileLock(self.root / ".more.lock", mode=0o666)

    def _remove_fences(self, job: str) -> bool:
        """False if one is left, because its holder is writing to it at this moment."""
        folder = self.root / job
        fences = [folder / name for name in list_now(folder) if name.startswith(_FENCE_PREFIX)]
        for fence in fences:
            shutil.rmtree(fence, ignore_errors=True)
        return not any(map(exists_now, fences))

    def _path(self, job: str) -> Path:
        return self.folder / job.replace("/", "+")

    def _read(self, path: Path) -> tuple[Lease, float] | None:
        """A lease and its last heartbeat."""
        found = read_dated(path)
        return (Lease(**json.loads(found[0])), found[1]) if found else None

    def _write(self, lease: Lease) -> None:
        write_json(self._path(lease.job), asdict(lease))


def _is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
