"""Starts and watches trial processes, through the fork server."""

import atexit
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Self

from nas_mask.base.errors import UserError
from nas_mask.base.machine import usable_cores
from nas_mask.jobs.resources import Slot

STORAGE_VARIABLE = "NAS_MASK_STORAGE"
ADMIT_SIGNAL = signal.SIGUSR1  # lets a process begin that has asked for memory
_GPUS_VARIABLE = "CUDA_VISIBLE_DEVICES"
# A scheduler's ranks are not ours, and trials have no business with the storage's password.
_WITHHELD = ("SLURM_", "MASTER_", "TORCHELASTIC_", "PGPASSWORD", STORAGE_VARIABLE)
_RANK_VARIABLES = (
    "RANK",
    "LOCAL_RANK",
    "NODE_RANK",
    "GROUP_RANK",
    "WORLD_SIZE",
    "JSM_NAMESPACE_RANK",
)
_SPARE_SECONDS = 60

_spares: dict[Hashable, subprocess.Popen[bytes]] = {}  # one at most
_timers: list[threading.Timer] = []
os.register_at_fork(after_in_child=_spares.clear)


@dataclass
class Process:
    """All ranks of one training."""

    id: int
    heard: float = field(default_factory=time.monotonic)
    metrics: dict[str, float] = field(default_factory=dict)
    fatal: str | None = None  # a fault of the surroundings
    needs: int | None = None  # bytes on its device, once it has asked for them
    memory_short: str | None = None
    exit: int | None = None


class Launcher:
    """Starts importing at once, so make it early. Leaving the block ends all of its processes.

    An idle server waits a minute for this process's next call, which then skips the imports.
    """

    def __init__(self) -> None:
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_WITHHELD) and name not in _RANK_VARIABLES
        }
        environment.update(
            PYTHONPATH=os.pathsep.join(filter(None, sys.path)),
            PYTORCH_NVML_BASED_CUDA_CHECK="1",  # asking whether there is a GPU must not start CUDA
            OPENBLAS_NUM_THREADS="1",
        )
        if "MIG-" in environment.get(_GPUS_VARIABLE, ""):
            # torch counts slices by starting CUDA, which would bind every fork to the first.
            environment[_GPUS_VARIABLE] = ""
        # All that a server inherits, and that a caller may have changed since.
        self._terms = (os.getcwd(), usable_cores(), *sorted(environment.items()))
        spare = _spares.pop(self._terms, None)
        self.ready = spare is not None and spare.poll() is None
        self._server = spare if spare and self.ready else _start_server(environment)
        self._ids = count()
        self._processes: dict[int, Process] = {}
        self._pending = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.ready and not self._processes:
            _keep_spare(self._terms, self._server)
            return
        with self._server:  # closing its input has it kill the processes
            if not self._processes:
                self._server.kill()

    def start(
        self,
        root: Path,
        folder: Path,
        slot: Slot,
        fence: Path | None = None,
        asks: bool = False,
        **options: Any,
    ) -> Process:
        """One that `asks` tells the memory that it `needs`, and then waits for `ADMIT_SIGNAL`."""
        process = Process(next(self._ids))
        # These may have changed since the server started.
        late = ("WANDB_", _GPUS_VARIABLE)
        environment = {name: value for name, value in os.environ.items() if name.startswith(late)}
        environment |= slot.environment
        if slot.gpus:
            environment[_GPUS_VARIABLE] = ",".join(slot.gpus)
        if slot.ranks > 1 and slot.nodes == 1:
            environment.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(_free_port()))
        placement = {
            "device": "cuda" if slot.gpus else "cpu",
            "devices": slot.ranks,
            "nodes": slot.nodes,
            "neighbours": slot.neighbours,
            "graphs": os.environ.get("NAS_MASK_CUDA_GRAPHS") != "0",
        }
        self._send(
            id=process.id,
            root=str(root.absolute()),
            folder=str(folder.absolute()),
            placement=placement,
            fence=fence and str(fence),
            asks=asks,
            room=slot.room,
            threads=slot.threads,
            environment=environment,
            options=options,
        )
        self._processes[process.id] = process
        return process

    def signal(self, process: Process, number: int) -> None:
        self._send(id=process.id, signal=int(number))

    def poll(self, timeout: float) -> None:
        """Waits for events, and notes them on the processes."""
        assert self._server.stdout is not None
        if not select.select([self._server.stdout], [], [], timeout)[0]:
            return
        if not (received := os.read(self._server.stdout.fileno(), 1 << 20)):
            raise UserError("the process that starts trials died; run the same command to resume")
        *lines, self._pending = (self._pending + received).split(b"\n")
        for event in map(json.loads, lines):
            self.ready = True
            if process := self._processes.get(event.get("id")):
                vars(process).update(event, heard=time.monotonic())
                if process.exit is not None:
                    del self._processes[process.id]

    def _send(self, **order: Any) -> None:
        assert self._server.stdin is not None
        with suppress(BrokenPipeError):  # the next poll reports it
            unsent = memoryview(json.dumps(order).encode() + b"\n")
            while unsent:  # a signal can cut a long write short
                unsent = unsent[self._server.stdin.write(unsent) :]


def _start_server(environment: dict[str, str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "nas_mask.jobs.server"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        env=environment,
        start_new_session=True,
    )


def _keep_spare(terms: Hashable, server: subprocess.Popen[bytes]) -> None:
    _end_spares()
    _spares[terms] = server
    _timers.append(timer := threading.Timer(_SPARE_SECONDS, _end_spares))
    timer.daemon = True
    timer.start()


@atexit.register
def _end_spares() -> None:
    """Whoever pops a server owns it, so the timer and a new launcher cannot both have it."""
    with suppress(IndexError):
        _timers.pop().cancel()
    with suppress(KeyError), _spares.popitem()[1] as server:
        server.kill()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
