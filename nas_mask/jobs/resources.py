"""Divides this machine among trials."""

import os
from dataclasses import dataclass, field

from nas_mask.base.errors import UserError
from nas_mask.base.machine import total_memory, usable_cores

_GIB = 2**30
_MOST_PER_GPU = 6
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


def visible_gpus(device: str) -> list[str]:
    """As entries for CUDA_VISIBLE_DEVICES: a subset of the list that we inherited."""
    import torch

    from nas_mask.training.hardware import resolve_device

    if resolve_device(device) == "cpu":
        return []
    count = torch.cuda.device_count()
    inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
    return inherited.split(",")[:count] if inherited else [str(gpu) for gpu in range(count)]


def plan_slots(gpus: list[str], workers: int | None, ranks: int, nodes: int = 1) -> list[Slot]:
    """Small networks use a core or a share of a GPU best, so run many trainings side by side."""
    cores = usable_cores()
    if gpus and len(gpus) < ranks:
        raise UserError(f"a training needs {ranks} GPUs, and {len(gpus)} are visible here")
    teams = [tuple(gpus[at : at + ranks]) for at in range(0, len(gpus) - ranks + 1, ranks)] or [()]
    if workers is None:
        affordable = min(cores, total_memory() // (4 * _GIB if gpus else 2 * _GIB)) // ranks
        if gpus:
            # NCCL can deadlock when two trainings share GPUs.
            each = min(_MOST_PER_GPU, affordable // len(teams)) if ranks == 1 else 1
            workers = len(teams) * max(1, each)
        else:
            workers = max(1, min(_MOST_ON_CPU, affordable))
    threads = max(1, cores // (workers * ranks))
    if (allowed := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        threads = min(threads, max(1, int(allowed)))
    neighbours = -(-workers // len(teams))
    return [
        Slot(
            min(threads, 2) if gpus else threads,
            ranks,
            teams[number % len(teams)],
            neighbours,
            nodes,
        )
        for number in range(workers)
    ]
