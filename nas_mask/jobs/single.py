"""One training in a folder of its own, as `train` runs it."""

import os
import signal
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from nas_mask.base.errors import Interrupted, UserError
from nas_mask.base.progress import log
from nas_mask.base.signals import StopRequest
from nas_mask.base.values import differences
from nas_mask.data.dataset import DATASET_FILE, Dataset
from nas_mask.jobs.launcher import Launcher
from nas_mask.jobs.records import (
    JOB_FILE,
    LOG_FILE,
    MODEL_FILE,
    RESULT_FILE,
    RUN_FILE,
    Job,
    Result,
)
from nas_mask.jobs.resources import Slot
from nas_mask.jobs.trial import Trial
from nas_mask.training.task import STATE_FILE, Placement

Report = Callable[[dict[str, float]], None]


def train_in_folder(
    folder: Path,
    job: Job,
    dataset: Dataset,
    slot: Slot,
    started: float,
    wandb: str | None,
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
            _set_up(folder, job, dataset)
        if not (folder / RESULT_FILE).exists():
            if slot.ranks * slot.nodes == 1:
                placement = Placement("cuda" if slot.gpus else "cpu")
                Trial(folder, folder, placement, None, wandb, started, report).run()
            else:
                _run_ranks(folder, _for_node(slot, node), started, wandb, report)
    # The first node writes the result while the others have already finished.
    with FileLock(folder / ".node0.lock"):
        result = Result.load(folder)
    if result is None:
        raise UserError(f"{folder}: a rank died; see {LOG_FILE}. The same command resumes")
    if result.state != "complete":
        raise UserError(f"{folder}: the training failed: {result.cause}")
    return result


def _set_up(folder: Path, job: Job, dataset: Dataset) -> None:
    result = Result.load(folder)
    holds_work = (folder / STATE_FILE).exists() or (folder / MODEL_FILE).exists()
    if (folder / RUN_FILE).exists() or (holds_work and not (folder / JOB_FILE).exists()):
        raise UserError(f"{folder}: holds other work; choose another --out")
    if holds_work:
        before = Job.load(folder)
        longer = (job.steps or 0) > (before.steps or 1e18) or (job.seconds or 0) > (
            before.seconds or 1e18
        )
        comparable = before.replace(steps=job.steps, seconds=job.seconds) if longer else before
        changes = differences(comparable.to_json(), job.to_json())
        if changes := changes + Dataset.load(folder / DATASET_FILE).differences(dataset):
            raise UserError(
                f"{folder}: holds another training ({'; '.join(changes)}). Choose another --out"
            )
        if longer:
            log.warning("A longer training has another schedule, so it starts from the beginning.")
            (folder / STATE_FILE).unlink(missing_ok=True)
            result = None
    if not (holds_work and result and result.state == "complete"):
        (folder / RESULT_FILE).unlink(missing_ok=True)
    dataset.save(folder / DATASET_FILE)
    job.save(folder)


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


def _run_ranks(folder: Path, slot: Slot, started: float, wandb: str | None, report: Report) -> None:
    with Launcher() as launcher, StopRequest() as stop:
        process = launcher.start(folder, folder, slot, started=started, wandb=wandb)
        while process.exit is None:
            launcher.poll(0.2)
            if stop:
                launcher.signal(process, signal.SIGTERM)
            if process.metrics:
                report(process.metrics)
    if process.fatal:
        raise UserError(process.fatal)
    if stop and not (folder / RESULT_FILE).exists():
        raise Interrupted("The training was saved.", stop.received)
