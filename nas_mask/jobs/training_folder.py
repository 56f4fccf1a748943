"""Makes the folder of a `train` command, or checks that the command may resume it."""

from pathlib import Path

from nas_mask.base.errors import UserError
from nas_mask.base.formats import Stored
from nas_mask.base.nfs import exists_now
from nas_mask.base.outputs import LEDGER_FILE, Output, OutputFile, refuse_occupied
from nas_mask.base.progress import log
from nas_mask.base.values import differences
from nas_mask.data.dataset import DATASET_FILE, Dataset
from nas_mask.jobs.job import (
    ARCHITECTURE_FILE,
    JOB_FILE,
    LOG_FILE,
    MODEL_FILE,
    RESULT_FILE,
    RUN_FILE,
    STATE_FILE,
    Job,
    Result,
)
from nas_mask.jobs.runner import TRAINING_OUTPUT
from nas_mask.training.callbacks.logging import METRICS_FILE

_INPUTS, _OUTPUTS = (JOB_FILE, ARCHITECTURE_FILE, DATASET_FILE), (METRICS_FILE, MODEL_FILE)


def earlier_training(folder: Path) -> Job | None:
    """The job whose work lies in `folder`. Refuses a folder with others' files under our names."""
    if (folder / RUN_FILE).exists():
        raise UserError(f"{folder}: holds other work; choose another --out")
    has_work = exists_now(folder / STATE_FILE) or exists_now(folder / MODEL_FILE)
    if has_work and (job := Job.find(folder)):
        return job
    Output(folder, TRAINING_OUTPUT, _INPUTS)
    for name in _OUTPUTS:
        OutputFile(folder / name, TRAINING_OUTPUT)
    if not (folder / JOB_FILE).exists():
        refuse_occupied(folder, (STATE_FILE, RESULT_FILE, LOG_FILE))
    return None


def set_up_training(folder: Path, job: Job, dataset: Dataset) -> Dataset:
    """Returns the dataset as the folder stores it, where `dataset` lies."""
    if not (before := earlier_training(folder)):
        with Output(folder, TRAINING_OUTPUT, _INPUTS).staging() as scratch:
            dataset.save(scratch / DATASET_FILE)
            job.save(scratch)
        (folder / RESULT_FILE).unlink(missing_ok=True)
        return dataset
    stored = Dataset.load(folder / DATASET_FILE)
    longer = _check_same(folder, before, job, stored.differences(dataset))
    result = Result.find(folder)
    if result and result.state == "complete" and not longer:
        return stored.moved_to(dataset)
    if not (folder / LEDGER_FILE).exists():  # a training of version 0.3 or earlier
        for name in _OUTPUTS:
            OutputFile.adopt(folder / name, TRAINING_OUTPUT)
    for name in _OUTPUTS:
        OutputFile(folder / name, TRAINING_OUTPUT)
    if longer:
        log.warning("A longer training has another schedule, so it starts from the beginning.")
        (folder / STATE_FILE).unlink(missing_ok=True)
    (folder / RESULT_FILE).unlink(missing_ok=True)
    Stored.save(job, folder)  # without its architecture, which the user may have annotated
    return stored.moved_to(dataset)


def _check_same(folder: Path, before: Job, job: Job, data_changes: list[str]) -> bool:
    """Returns whether `job` is longer, which is the one difference that is accepted."""
    old, new = before.spec.spelled_out(), job.spec.spelled_out()
    lengths = ("steps", "seconds")
    longer = any(old[unit] and new[unit] and new[unit] > old[unit] for unit in lengths)
    changes = differences(old | {unit: new[unit] for unit in lengths if longer}, new)
    if before.data_settings is not None:
        changes += differences(before.data_settings, job.data_settings, "data")
    if changes := changes + data_changes:
        raise UserError(
            f"{folder}: holds another training ({'; '.join(changes)}). Choose another --out"
        )
    return longer
