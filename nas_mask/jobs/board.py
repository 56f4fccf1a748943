"""The jobs of a run that are not finished, and who holds each.

`open/` has one small file per unfinished job. Its content is the lease; its modification time is
the heartbeat. Changes happen under one lock, which the system frees when its holder dies.
"""

import json
import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from nas_mask.base.files import write_json
from nas_mask.jobs.job import JOB_FILE, RESULT_FILE, Job

LEASE_VARIABLE = "NAS_MASK_LEASE_SECONDS"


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
    holder: str = ""
    host: str = ""
    space: str = ""
    pid: int = 0
    crashes: int = 0


class Board:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.lock = FileLock(self.root / "lock", mode=0o666)
        self._folder = self.root / "open"
        self._space = _process_space()
        self._name = uuid.uuid4().hex

    def post(self, name: str, job: Job) -> None:
        """Adds a job unless it is open or finished already. Call it under the lock."""
        folder = self.root / name
        if not (folder / JOB_FILE).exists():
            job.save(folder)
        self.reopen(name)

    def reopen(self, name: str) -> None:
        if not (self.root / name / RESULT_FILE).exists() and not self._path(name).exists():
            self._write(Lease(name, Job.load(self.root / name).spec.ranks))

    def retry(self, name: str) -> None:
        """Opens a failed job again; it goes on from its state. Call it under the lock."""
        (self.root / name / RESULT_FILE).unlink()
        self.reopen(name)

    def leases(self) -> list[Lease]:
        return list(filter(None, map(self._read, sorted(self._folder.glob("[!.]*")))))

    def is_held(self, lease: Lease) -> bool:
        if not lease.holder:
            return False
        if lease.space == self._space and not _is_alive(lease.pid):
            return False
        try:
            return self._now() - self._path(lease.job).stat().st_mtime < lease_seconds()
        except FileNotFoundError:
            return False

    def offered(self, prefixes: tuple[str, ...], ranks: int) -> list[Lease]:
        """The open jobs that a worker with slots of `ranks` ranks may do."""
        return [n for n in self.leases() if n.job.startswith(prefixes) and n.ranks == ranks]

    def claim(self, prefixes: tuple[str, ...], ranks: int) -> Lease | None:
        """Takes a job that nobody holds, or whose holder has died. Call it under the lock."""
        for lease in self.offered(prefixes, ranks):
            if (self.root / lease.job / RESULT_FILE).exists():
                self.close(lease.job)
            elif not self.is_held(lease):
                host, pid = socket.gethostname(), os.getpid()
                mine = replace(lease, holder=self._name, host=host, space=self._space, pid=pid)
                self._write(mine)
                return mine
        return None

    def renew(self, lease: Lease) -> bool:
        """False if another worker has taken the job over."""
        current = self._read(self._path(lease.job))
        if current is None or current.holder != lease.holder:
            return False
        with suppress(FileNotFoundError):
            os.utime(self._path(lease.job))
        return True

    def release(self, lease: Lease, crashed: bool = False) -> None:
        if self.renew(lease):
            self._write(replace(lease, holder="", crashes=lease.crashes + crashed))

    def close(self, name: str) -> None:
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

    def _promise(self) -> FileLock:
        return FileLock(self.root / ".more.lock", mode=0o666)

    def _now(self) -> float:
        """By the file server's clock, since nodes' clocks disagree."""
        clock = self._folder / ".clock"
        try:
            clock.touch()
            return clock.stat().st_mtime
        except OSError:  # a read-only copy of the run, where nothing is running
            return float("inf")

    def _path(self, job: str) -> Path:
        return self._folder / job.replace("/", "+")

    def _read(self, path: Path) -> Lease | None:
        try:
            return Lease(**json.loads(path.read_bytes()))
        except FileNotFoundError:
            return None

    def _write(self, lease: Lease) -> None:
        write_json(self._path(lease.job), asdict(lease))


def _is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
