"""Derives a run's one trial length from its first time budget."""

import signal
import tempfile
from pathlib import Path

from nas_mask.base.errors import UserError
from nas_mask.jobs.launcher import Launcher
from nas_mask.jobs.records import Job, Result
from nas_mask.jobs.resources import Slot
from nas_mask.search.run import Run
from nas_mask.search.space import Design

_FEWEST_STEPS = 50
_UNMEASURED_SHARE = 0.25  # of a full training, when there is no time to derive a length from


def trial_seconds(budget: float, slots: int) -> float:
    """A larger budget buys both more and longer trials: 16 trials in 10 minutes, 39 in an hour."""
    trials = max(6, 16 * (budget / 600) ** 0.5)
    return min(budget / 3, budget * slots / trials)


def choose_steps(run: Run, design: Design, seconds_per_step: float | None, seconds: float) -> int:
    full = design.recipe.steps_for(
        len(run.searched.split("fit")), ranks=run.experiment.gpus_per_trial
    )
    if seconds_per_step is None:
        return round(full * _UNMEASURED_SHARE)
    return min(full, max(_FEWEST_STEPS, int(round(seconds / seconds_per_step, -1))))


def measure_step(run: Run, design: Design, launcher: Launcher, slot: Slot, data_root: str) -> float:
    """Seconds per step, from a real training that is stopped after its third report."""
    job = Job(
        architecture=design.architecture.to_json(),
        recipe=design.recipe.to_json(),
        seed=0,
        steps=10**9,
        dataset=run.searched_file,
        train_on="fit",
        score_on="selection",
    )
    with tempfile.TemporaryDirectory(dir=run.folder, prefix=".probe") as scratch:
        job.save(Path(scratch))
        process = launcher.start(run.folder, Path(scratch), slot, data_root=data_root)
        reports: dict[float, float] = {}
        while process.exit is None:
            launcher.poll(0.1)
            if process.metrics:
                reports[process.metrics["step"]] = process.metrics["seconds"]
            if len(reports) >= 3:
                launcher.signal(process, signal.SIGKILL)
        result = Result.load(Path(scratch))
    if len(reports) < 3:
        cause = process.fatal or (result.cause if result else "it crashed")
        raise UserError(
            f"a first training failed ({cause}); if that is expected, give --trial-steps"
        )
    (first, began), *_, (last, ended) = list(reports.items())[1:]
    # Trainings on one GPU take turns.
    return (ended - began) / (last - first) * (slot.neighbours if slot.gpus else 1)
