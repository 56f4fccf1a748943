"""`doctor`, and the parts of it that `worker` and `submit` run first."""

import os
from collections.abc import Callable, Iterable
from functools import partial

from nas_mask.api.arguments import Options, PathLike, data_source
from nas_mask.search.doctor import shared
from nas_mask.search.doctor.findings import Diagnosis, Finding
from nas_mask.search.run import Run

Checks = dict[str, Callable[[], Iterable[Finding]]]


def doctor(
    run: PathLike | None = None,
    *,
    data: PathLike | None = None,
    storage: str | None = None,
    device: str = "auto",
) -> Diagnosis:
    """Checks this node's limits, GPUs and cache, and what a run needs of it. It trains nothing.

    Args:
        run: A run's folder. Its disk, locks, data, storage, weights and target are checked too.
        data: Where the run's dataset lies on this machine, if it has moved.
        storage: The study's PostgreSQL URL, with its password.
        device: "auto", "cpu" or "cuda", as the workers will be given it.

    Example:
        >>> [own.detail for own in api.doctor("runs/a").checks if own.level != "ok"]
    """
    device, opened = Options.of(device=device).device, Run(run) if run else None
    from nas_mask.search.doctor import node

    checks = _node_checks(opened, device, try_kernels=True)
    checks["trials"] = partial(node.check_slots, opened, device)
    if opened:
        checks |= _run_checks(opened, data, storage)
        checks["target"] = partial(node.check_timing, opened)
    return Diagnosis.of(checks)


def check_before_working(run: Run, device: str) -> None:
    """A worker goes on to open the data, the storage and the target at once in any case."""
    checks = _node_checks(run, device, try_kernels=False) | _run_checks(run, None, None)
    del checks["data"], checks["storage"]
    checks["locks"] = partial(shared.check_locks, run, may_be_alone=True)
    Diagnosis.of(checks).enforce()


def check_before_submitting(run: Run, data: PathLike | None, storage: str | None) -> None:
    """A login node says nothing about the compute nodes, whose workers check themselves."""
    checks = _run_checks(run, data, storage)
    if data and not os.path.exists(data):
        checks["data"] = lambda: [("warning", f"{data} is not on this node, so it goes unchecked")]
    Diagnosis.of(checks).enforce()


def _node_checks(run: Run | None, device: str, try_kernels: bool) -> Checks:
    from nas_mask.search.doctor import node

    return {
        "limits": node.check_limits,
        "gpus": partial(node.check_gpus, run, device, try_kernels),
        "cache": partial(node.check_cache, run),
    }


def _run_checks(run: Run, data: PathLike | None, storage: str | None) -> Checks:
    return {
        "folder": partial(shared.check_folder, run),
        "locks": partial(shared.check_locks, run),
        "data": lambda: shared.check_data(run, data_source(data) if data else None),
        "storage": partial(shared.check_storage, run, storage),
        "weights": partial(shared.check_weights, run),
    }
