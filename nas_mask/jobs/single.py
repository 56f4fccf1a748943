"""One training in a folder of its own, as `train` runs it."""

import os
import signal
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from nas_mask.base.errors import Interrupted, MemoryShortError, UserError
from nas_mask.base.nfs import exists_now
from nas_mask.base.signals import StopRequest
from nas_mask.data.cache import prepare_cache
from nas_mask.data.dataset import Dataset
from nas_mask.data.shape import InputShape
from nas_mask.jobs.hooks import Hooks
from nas_mask.jobs.job import LOG_FILE, RESULT_FILE, Job, Result
from nas_mask.jobs.launcher import Launcher
from nas_mask.jobs.resources import Slot
from nas_mask.jobs.runner import JobRunner
from nas_mask.jobs.training_folder import set_up_training
from nas_mask.training.callbacks.logging import Report
from nas_mask.training.hardware import is_first_gpu
from nas_mask.training.placement import Placement


def train_in_folder(
    folder: Path,
    job: Job,
    dataset: Dataset,
    slot: Slot,
    started: float,
    wandb: str | None,
    hooks: Hooks,
    report: Report,
) -> Result:
    """On several nodes, every node makes this call with the same shared folder."""
    node = (
        os.environ.get("NODE_RANK", os.environ.get("SLURM_NODEID", "0")) if slot.nodes > 1 else "0"
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        alone = FileLock(folder / f".node{node}.lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"{folder}: another training is running there") from None
    except OSError as error:
        raise UserError(f"{folder}: cannot be written ({error.strerror})") from error
    with alone:
        with FileLock(folder / ".setup.lock"):
            used = set_up_training(folder, job, dataset)
        if not exists_now(folder / RESULT_FILE):
            prepare_cache(used, [InputShape.parse(job.spec.architecture["size"])], bool(slot.gpus))
            try:
                if slot.ranks * slot.nodes == 1 and all(map(is_first_gpu, slot.gpus)):
                    placement = Placement("cuda" if slot.gpus else "cpu")
                    place = dataset.place
                    JobRunner(folder, folder, placement, place, wandb, hooks, started, report).run()
                else:
                    options = {"data_place": dataset.place, "wandb": wandb, "started": started}
                    _run_ranks(folder, _for_node(slot, node), hooks, options, report)
            except MemoryShortError as error:
                advice = "Its state is kept; free some memory, or lower the batch in another --out"
                raise UserError(f"{folder}: the training ran {error}. {advice}") from error
    # The first node writes the result while the others have already finished.
    with FileLock(folder / ".node0.lock"):
        result = Result.find(folder)
    if result is None:
        raise UserError(f"{folder}: a rank died; see {LOG_FILE}. The same command resumes")
    if result.state != "complete":
        raise UserError(f"{folder}: the training failed: {result.cause}")
    return result


def _for_node(slot: Slot, node: str) -> Slot:
    if slot.nodes == 1:
        return slot
    if "MASTER_ADDR" not in os.environ:
        raise UserError("--nodes needs MASTER_ADDR set to the first node's address, on every node")
    meeting = {
        "MASTER_ADDR": os.environ["MASTER_ADDR"],
        "MASTER_PORT": os.environ.get("MASTER_PORT", "29500"),
    }
    return replace(slot, environment={**meeting, "NODE_RANK": node})


def _run_ranks(folder: Path, slot: Slot, hooks: Hooks, options: dict, report: Report) -> None:
    with Launcher() as launcher, StopRequest() as stop:
        process = launcher.start(folder, folder, slot, hooks=hooks.pack(), **options)
        while process.exit is None:
            launcher.poll(0.2)
            if stop:
                launcher.signal(process, signal.SIGTERM)
            if process.metrics:
                report(process.metrics)
    if process.fatal:
        raise UserError(process.fatal)
    if process.memory_short:
        raise MemoryShortError(process.memory_short)
    if stop and not (folder / RESULT_FILE).exists():
        raise Interrupted("The training was saved.", stop.received)
