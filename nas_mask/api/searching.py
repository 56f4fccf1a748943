"""`search`, `worker`, `submit`, `status` and `finalize`.

The launcher is started before anything imports torch, so that both import at the same time.
"""

import math
import os
import time as clock
from collections.abc import Sequence
from pathlib import Path

from nas_mask.api.arguments import Duration, Options, PathLike
from nas_mask.base.errors import UserError
from nas_mask.base.progress import Watcher, unwatched
from nas_mask.jobs.launcher import STORAGE_VARIABLE, Launcher
from nas_mask.jobs.slurm import Allocation, Submission, submit_workers
from nas_mask.search.experiment import read_request
from nas_mask.search.front import Entry
from nas_mask.search.front import front as read_front
from nas_mask.search.picking import pick_winners
from nas_mask.search.run import EVERY_JOB, SEARCH_JOBS, Budget, Run
from nas_mask.search.status import Status, status_of

DEFAULT_SECONDS = 1800.0
DEFAULT_DEMO_SECONDS = 90.0


def search(
    data: PathLike,
    out: PathLike,
    *,
    time: Duration | None = None,
    trials: int | None = None,
    trial_steps: int | None = None,
    space: PathLike | None = None,
    objectives: str | Sequence[str] | None = None,
    target: str | None = None,
    max_latency: float | None = None,
    max_params: int | str | None = None,
    max_images: int | str | None = None,
    workers: int | None = None,
    gpus_per_trial: int | None = None,
    strategy: str | None = None,
    seed: int | None = None,
    labels: str | None = None,
    storage: str | None = None,
    wandb: str | None = None,
    init_only: bool = False,
    device: str = "auto",
    watch: Watcher = unwatched,
    started: float | None = None,
) -> list[Entry]:
    """Searches a dataset, or runs an experiment file, and returns the front. The same call resumes.

    `time` bounds this call, counted from `started` if that is given; `trials` is the run's total.
    """
    started = started or clock.time()
    arguments = {
        "time": time, "trials": trials, "trial_steps": trial_steps, "objectives": objectives,
        "space": space and str(space), "target": target, "max_latency": max_latency,
        "max_params": max_params, "workers": workers, "gpus_per_trial": gpus_per_trial,
        "strategy": strategy, "seed": seed, "labels": labels, "storage": storage, "wandb": wandb,
        "max_images": max_images,
    }  # fmt: skip
    request, beside = read_request(data, arguments)
    device = Options.of(device=device).device
    default = DEFAULT_DEMO_SECONDS if request.data.path == "demo" else DEFAULT_SECONDS
    seconds = request.time or (None if request.trials else default)
    budget = Budget(trials=request.trials, seconds=seconds, wandb=request.wandb)
    if init_only:
        from nas_mask.search.setup import set_up

        return read_front(set_up(Path(out), request, beside, budget)[0])
    with Launcher() as launcher:
        from nas_mask.analysis.report import write_report
        from nas_mask.search.participation import Participant
        from nas_mask.search.setup import set_up
        from nas_mask.search.storage import full_url

        deadline = started + seconds if seconds else None
        run, dataset = set_up(Path(out), request, beside, budget.replace(deadline=deadline))
        participant = Participant.join(run, dataset, launcher, device, request.workers, watch)
        url = full_url(run.budget.storage, request.storage)
        participant.search(url, deadline or math.inf, SEARCH_JOBS)
    best = participant.close()
    write_report(run, dataset)
    return best


def worker(
    run: PathLike,
    *,
    time: Duration | None = None,
    workers: int | None = None,
    data: PathLike | None = None,
    storage: str | None = None,
    device: str = "auto",
    watch: Watcher = unwatched,
    started: float | None = None,
) -> Status:
    """Joins a run from any node, and works until it has nothing more to do."""
    started = started or clock.time()
    options, joined = Options.of(time=time, workers=workers, device=device), Run(run)
    budget, deadline = joined.budget, options.deadline(started)
    if budget.deadline and budget.deadline > started:
        deadline = min(deadline, budget.deadline)
    elif budget.seconds and not options.time:
        deadline = started + budget.seconds
    with Launcher() as launcher:
        from nas_mask.analysis.report import write_report
        from nas_mask.search.participation import Participant
        from nas_mask.search.storage import full_url

        dataset = joined.dataset_here(data)
        participant = Participant.join(joined, dataset, launcher, options.device, workers, watch)
        participant.search(full_url(budget.storage, storage), deadline, EVERY_JOB)
    # The last one out closes; before that, other trials would disturb the quiet pass.
    if not status_of(joined).workers:
        participant.close()
        write_report(joined, dataset)
    return status_of(joined)


def submit(
    run: PathLike,
    *,
    workers: int = 1,
    gpus: int = 1,
    cpus: int | None = None,
    memory_gb: int | None = None,
    time: Duration = "4h",
    partition: str | None = None,
    account: str | None = None,
    storage: str | None = None,
    dry_run: bool = False,
) -> Submission:
    """Starts `workers` Slurm jobs that each run `worker`, and requeue when pre-empted."""
    wishes = {"workers": workers, "gpus": gpus, "cpus": cpus, "memory_gb": memory_gb, "time": time}
    allocation = Allocation.parse(wishes | {"partition": partition, "account": account})
    joined = Run(run)
    if 0 < gpus < joined.experiment.gpus_per_trial:
        raise UserError(
            f"{run}: a trial needs {joined.experiment.gpus_per_trial} GPUs; raise --gpus"
        )
    if storage:
        os.environ[STORAGE_VARIABLE] = storage  # Slurm passes it on without a file
    return submit_workers(joined.folder, allocation, [] if gpus else ["--device", "cpu"], dry_run)


def status(run: PathLike) -> Status:
    """Progress, workers, and failures with their causes."""
    return status_of(Run(run))


def finalize(
    run: PathLike,
    *,
    trial: int | Sequence[int] = (),
    max_latency: float | None = None,
    target: str | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    time: Duration | None = None,
    devices: int | None = None,
    workers: int | None = None,
    data: PathLike | None = None,
    device: str = "auto",
    watch: Watcher = unwatched,
) -> list[Entry]:
    """Trains winners in full, on all of train. `time` is each one's length. It resumes."""
    options = Options.of(
        max_latency=max_latency, target=target, epochs=epochs, steps=steps, time=time,
        devices=devices, workers=workers, device=device,
    )  # fmt: skip
    options.require_one_length()
    opened = Run(run)
    winners = pick_winners(
        opened,
        [trial] if isinstance(trial, int) else trial,
        max_latency,
        options.target,
        prefer_finalists=False,
    )
    with Launcher() as launcher:
        from nas_mask.analysis.report import write_report
        from nas_mask.search.finalists import train_finalists
        from nas_mask.search.participation import Participant

        dataset = opened.dataset_here(data)
        participant = Participant.join(
            opened, dataset, launcher, options.device, workers, watch, devices, most=len(winners)
        )
        trained = train_finalists(participant, winners, epochs, steps, options.time)
    write_report(opened, dataset)
    return trained
