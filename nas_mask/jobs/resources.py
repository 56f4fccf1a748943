"""Divides this machine among trials."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import psutil

from nas_mask.base.errors import UserError
from nas_mask.base.machine import total_memory, usable_cores
from nas_mask.base.progress import log

if TYPE_CHECKING:
    from nas_mask.training.gpus import Gpu

GIB = 2**30
WORKER_BYTES = GIB  # the command itself, and its fork server
HOST_BYTES = {"cuda": 3 * GIB, "cpu": GIB}  # of the host's memory, for each slot's process
MOST_PER_GPU = 6
_MOST_ON_CPU = 16


@dataclass(frozen=True)
class Slot:
    """What one training at a time may use."""

    threads: int
    ranks: int = 1
    gpus: tuple[str, ...] = ()
    neighbours: int = 1
    nodes: int = 1
    environment: dict[str, str] = field(default_factory=dict)
    room: int | None = None  # bytes that it shares with its neighbours: of its GPU, or of the host


def visible_gpus(device: str) -> list["Gpu"]:
    """Those to train on, for `auto`, `cpu` or `cuda`."""
    from nas_mask.training.hardware import usable_gpus

    return usable_gpus(device)


def plan_slots(
    gpus: Sequence["Gpu"], workers: int | None, ranks: int, nodes: int = 1
) -> list[Slot]:
    """Small networks use a core or a share of a GPU best, so run many trainings side by side.

    These are the most at a time. The worker fills a device's slots only as far as its memory goes.
    """
    cores, memory = usable_cores(), total_memory() - WORKER_BYTES
    if gpus and len(gpus) < ranks:
        raise UserError(f"a training needs {ranks} GPUs, and {len(gpus)} are usable here")
    if ranks * nodes > 1 and any(gpu.is_slice for gpu in gpus):
        raise UserError("NCCL cannot join MIG slices; train on one slice, or on whole GPUs")
    affordable = max(1, min(cores, memory // HOST_BYTES["cuda" if gpus else "cpu"]) // ranks)
    teams: list[Sequence[Gpu]] = [()] * (workers or min(_MOST_ON_CPU, affordable))
    if gpus:
        teams = _share_out(gpus, ranks, workers, affordable)
    threads = max(1, cores // (len(teams) * ranks))
    if (allowed := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        threads = min(threads, max(1, int(allowed)))
    host_room = max(1, min(memory, psutil.virtual_memory().available) // ranks)
    return [
        Slot(
            min(threads, 2) if gpus else threads,
            ranks,
            tuple(gpu.id for gpu in team),
            teams.count(team),
            nodes,
            room=min(gpu.memory or 0 for gpu in team) or None if team else host_room,
        )
        for team in teams
    ]


def _share_out(
    gpus: Sequence["Gpu"], ranks: int, workers: int | None, affordable: int
) -> list[Sequence["Gpu"]]:
    """The GPUs of each slot, dealt in rounds."""
    teams = [gpus[at : at + ranks] for at in range(0, len(gpus) - ranks + 1, ranks)]
    # NCCL can deadlock when two trainings share GPUs.
    rounds = workers or (MOST_PER_GPU if ranks == 1 else 1)
    shared = [team for team in teams if not any(gpu.exclusive for gpu in team)]
    dealt = teams + shared * (rounds - 1)
    if workers and len(dealt) < workers:
        log.warning("A GPU in exclusive-process mode runs one training at a time.")
    return dealt[: workers or max(len(teams), affordable)]
