"""`search`, `worker`, `submit` and `status`.

The launcher is started before anything imports torch, so that both import at the same time.
"""

import math
import os
import time as clock
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nas_mask.analysis.gain import search_gain
from nas_mask.analysis.listing import Entries
from nas_mask.api.arguments import Duration, Options, PathLike, data_source
from nas_mask.api.diagnosing import check_before_submitting, check_before_working
from nas_mask.api.finalizing import check_shipping, share_time, ship
from nas_mask.base.errors import UserError
from nas_mask.base.progress import Watcher, log, unwatched
from nas_mask.jobs.hooks import Callbacks, Hooks, Loggers
from nas_mask.jobs.launcher import STORAGE_VARIABLE, Launcher
from nas_mask.jobs.slurm import Allocation, Submission, submit_workers
from nas_mask.search.experiment import read_request
from nas_mask.search.front import front as read_front
from nas_mask.search.run import EVERY_JOB, REPORT_FILE, SEARCH_JOBS, Budget, Run
from nas_mask.search.status import Status, status_of
from nas_mask.search.watching import follow

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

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
    from_run: PathLike | None = None,
    init_only: bool = False,
    finalize: bool = False,
    device: str = "auto",
    sampler: "BaseSampler | None" = None,
    callbacks: Callbacks = (),
    loggers: Loggers = (),
    watch: Watcher = unwatched,
    started: float | None = None,
) -> Entries:
    """Searches for the best detectors, and returns the Pareto front. The same call resumes.

    Args:
        data: A dataset, or an experiment file, whose settings these arguments override.
        out: The run's folder.
        time: A limit on this call; "30m" unless `trials` is given.
        trials: The run's total of fully trained candidates.
        trial_steps: A full trial's length; by default from the budget.
        space: "default", "papers", "pretrained" or a YAML file.
        objectives: Of "map", "map50", "latency", "params" and "macs".
        target: Where latency is measured.
        max_latency: No slower candidate is trained, in milliseconds.
        max_params: No larger candidate is trained.
        max_images: Trials fit on a sample of at most this many images.
        workers: Trainings at a time on this machine.
        gpus_per_trial: GPUs, or CPU ranks, for each trial.
        strategy: "halving", "tpe" or "random". The last two train every candidate in full.
        seed: Of the sampler and of every training.
        labels: The label format, if the folder holds several.
        storage: A PostgreSQL URL for the study.
        wandb: A Weights & Biases project to log to.
        from_run: An earlier run, whose front and weights this one starts from.
        init_only: Sets the run up for workers, and trains nothing.
        finalize: Then trains the winner in full, in a third of `time`, and exports it to
            `out/shipped`.
        device: "auto", "cpu" or "cuda".
        sampler: An Optuna sampler, in place of the strategy's own.
        callbacks: Lightning callbacks, of which each training gets copies; or a function that
            makes them from a training's name.
        loggers: Lightning loggers, likewise.
        watch: Hears of progress.
        started: When `time` began, if before this call.

    Example:
        >>> front = api.search("demo", "runs/a", trials=4, trial_steps=200)
        >>> max(front, key=lambda entry: entry.map).checkpoint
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
    device, hooks = Options.of(device=device).device, Hooks(callbacks, loggers)
    default = DEFAULT_DEMO_SECONDS if request.data.path == "demo" else DEFAULT_SECONDS
    seconds = request.time or (None if request.trials else default)
    if finalize:
        if init_only:
            raise UserError("give --init-only or --finalize, not both")
        seconds, finalist_seconds = share_time(seconds)
        check_shipping(Path(out))
    budget = Budget(trials=request.trials, seconds=seconds, wandb=request.wandb)
    _check_sampler(sampler)
    earlier = Path(from_run) if from_run else None
    if init_only:
        from nas_mask.search.setup import set_up

        if hooks or sampler:
            raise UserError(
                "a run stores no code: give the sampler, callbacks and loggers to worker"
            )
        return Entries(read_front(set_up(Path(out), request, beside, budget, earlier)[0]))
    with Launcher() as launcher:
        from nas_mask.analysis.report import write_report
        from nas_mask.search.loop import close_search, run_search
        from nas_mask.search.node import Node
        from nas_mask.search.setup import set_up
        from nas_mask.search.storage import full_url

        deadline = started + seconds if seconds else None
        run, dataset = set_up(
            Path(out), request, beside, budget.replace(deadline=deadline), earlier
        )
        node = Node.join(run, dataset, launcher, device, request.workers, watch, hooks)
        url = full_url(run.budget.storage, request.storage)
        run_search(node, url, deadline or math.inf, SEARCH_JOBS, sampler)
    best = close_search(run)
    write_report(run, dataset)
    if gain := search_gain(run):
        log.info("%s", gain)
    if finalize:
        ship(
            run, finalist_seconds, device=device, callbacks=callbacks, loggers=loggers, watch=watch
        )
    return Entries(best)


def worker(
    run: PathLike,
    *,
    time: Duration | None = None,
    workers: int | None = None,
    data: PathLike | None = None,
    storage: str | None = None,
    device: str = "auto",
    sampler: "BaseSampler | None" = None,
    callbacks: Callbacks = (),
    loggers: Loggers = (),
    watch: Watcher = unwatched,
    started: float | None = None,
) -> Status:
    """Joins a run from any node, and works until the run has nothing more to do.

    Args:
        run: The run's folder.
        time: A limit on this call.
        data: Where the run's dataset lies on this machine, if it has moved.
        workers, storage, device, sampler, callbacks, loggers, watch, started: As for `search`.

    Example:
        >>> api.worker("runs/a", time="4h").trials.complete
    """
    started = started or clock.time()
    options, joined = Options.of(time=time, workers=workers, device=device), Run(run)
    budget, deadline = joined.budget, options.deadline(started)
    if budget.deadline and budget.deadline > started:
        deadline = min(deadline, budget.deadline)
    elif budget.seconds and not options.time:
        deadline = started + budget.seconds
    _check_sampler(sampler)
    joined.output(REPORT_FILE)
    with Launcher() as launcher:
        from nas_mask.analysis.report import write_report
        from nas_mask.search.loop import close_search, run_search
        from nas_mask.search.node import Node
        from nas_mask.search.storage import full_url

        check_before_working(joined, options.device)
        dataset, hooks = (
            joined.dataset_here(data_source(data) if data else None),
            Hooks(callbacks, loggers),
        )
        node = Node.join(joined, dataset, launcher, options.device, workers, watch, hooks)
        run_search(node, full_url(budget.storage, storage), deadline, EVERY_JOB, sampler)
    # The last one out closes; before that, other trials would disturb the quiet pass.
    if not status_of(joined).workers:
        close_search(joined)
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
    data: PathLike | None = None,
    storage: str | None = None,
    dry_run: bool = False,
) -> Submission:
    """Starts a Slurm array of jobs that each run `worker`, and requeue when pre-empted.

    Args:
        run: The run's folder.
        workers: Jobs in the array.
        gpus: GPUs for each job; 0 for CPU nodes.
        cpus: Cores for each job; by default 6 a GPU.
        memory_gb: Memory for each job; by default enough for its cores. 0 asks for none.
        time: Each job's time limit, at which it requeues.
        partition: The Slurm partition.
        account: The Slurm account.
        data: Where the run's dataset lies on the nodes, if it has moved.
        storage: The study's PostgreSQL URL, with its password.
        dry_run: Returns the job's script without sending it.

    Example:
        >>> api.submit("runs/a", workers=8, partition="gpu").jobs
    """
    wishes = {"workers": workers, "gpus": gpus, "cpus": cpus, "memory_gb": memory_gb, "time": time}
    allocation = Allocation.parse(wishes | {"partition": partition, "account": account})
    joined = Run(run)
    if 0 < gpus < joined.experiment.gpus_per_trial:
        raise UserError(
            f"{run}: a trial needs {joined.experiment.gpus_per_trial} GPUs; raise --gpus"
        )
    if not dry_run:
        check_before_submitting(joined, data, storage)
    if storage:
        os.environ[STORAGE_VARIABLE] = storage  # Slurm passes it on without a file
    options = [] if gpus else ["--device", "cpu"]
    options += ["--data", os.path.abspath(data)] if data else []
    return submit_workers(joined.folder, allocation, options, dry_run)


def status(run: PathLike, *, watch: Watcher | None = None) -> Status:
    """A run's progress, its workers, and its failures with their causes.

    Args:
        run: The run's folder.
        watch: Hears of the front and each worker's pace every 2 s. The call then returns only
            when the run's budget is met, or on Ctrl-C.

    Example:
        >>> api.status("runs/a").trials.complete
    """
    return follow(Run(run), watch) if watch else status_of(Run(run))


def _check_sampler(sampler: object) -> None:
    if sampler is not None:
        from optuna.samplers import BaseSampler

        if not isinstance(sampler, BaseSampler):
            raise UserError(f"sampler: {sampler!r} is not an instance of an Optuna sampler")
