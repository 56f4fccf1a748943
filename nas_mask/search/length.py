"""A run's one trial length: derived from its budget, and lengthened for a far larger one."""

import math
import signal
import tempfile
from pathlib import Path

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.jobs.job import Job, Result
from nas_mask.search.front import complete_trials, entries, front_of
from nas_mask.search.node import Node
from nas_mask.search.run import SEARCH_JOBS, Budget, Run
from nas_mask.search.space import Choices, Space
from nas_mask.training.spec import TrainSpec

_FEWEST_STEPS = 50
_MOST_FOR_INHERITED = 1 / 2  # of the budget, for the first trial
_UNMEASURED_SHARE = 0.25  # of a full training, when there is no time to derive a length from
# Longer trials start the front again, so both the budget and the length must grow by much.
_LARGER_BUDGET, _LONGER_TRIALS = 4, 2
_CARRIED_OVER = 4


def trial_seconds(budget: float, slots: int) -> float:
    """A larger budget buys both more and longer trials: 16 trials in 10 minutes, 39 in an hour."""
    trials = max(6, 16 * (budget / 600) ** 0.5)
    return min(budget / 3, budget * slots / trials)


def settle_length(node: Node, space: Space, seconds: float) -> None:
    """The first worker under a budget decides, for all that follow."""
    run = node.run
    run.reload()
    if run.experiment.trial_steps is None or run.budget.may_lengthen:
        steps = _steps_for(node, space, seconds)
        with run.board.lock:
            run.reload()
            before, budget = run.experiment.trial_steps, run.budget
            if before is None or (budget.may_lengthen and steps >= _LONGER_TRIALS * before):
                lengthen(run, steps, derived=True)
            budget.replace(may_lengthen=False).save(run.folder)
    where = "GPU" if node.slots[0].gpus else "CPU"
    message = "A full trial is %d steps; %d run at a time on the %s."
    log.info(message, run.experiment.trial_steps, len(node.slots), where)


def may_lengthen(run: Run, budget: Budget) -> bool:
    """Whether the work so far is a first try, beside this budget."""
    if not (run.settings.length_is_derived and is_idle(run)):
        return False
    spent = search_seconds(run)
    much_time = (budget.seconds or math.inf) >= _LARGER_BUDGET * spent
    return much_time and (budget.trials or math.inf) >= _LARGER_BUDGET * len(complete_trials(run))


def search_seconds(run: Run) -> float:
    """The time during which any worker was busy with a job of the search."""
    results = [r.result for parent in SEARCH_JOBS for r in run.records(parent) if r.result]
    spent, reached = 0.0, -math.inf
    for began, ended in sorted((own.finished - own.seconds, own.finished) for own in results):
        spent, reached = spent + max(0, ended - max(began, reached)), max(reached, ended)
    return spent


def is_idle(run: Run) -> bool:
    return not run.board.held()


def lengthen(run: Run, steps: int, derived: bool) -> None:
    """Earlier trials stay on disk, but give way on the front. Call it under the run's lock."""
    before = run.experiment.trial_steps
    run.update({"trial_steps": steps}, length_is_derived=derived)
    if before and before < steps:
        for lease in run.board.leases():
            if lease.job.startswith(SEARCH_JOBS):
                run.board.close(lease.job)
        log.warning(
            "Trials grow from %d to %d steps. Scores of two lengths cannot be compared, so the "
            "front starts again, from its best models. To keep a length, give --trial-steps.",
            before,
            steps,
        )


def earlier_winners(run: Run) -> list[Choices]:
    """The most accurate of the front before the trials were lengthened."""
    lengths = {record.job.spec.steps or 0 for record in run.records() if not run.is_current(record)}
    best = front_of(run, entries(run, trial_steps=max(lengths))) if lengths else []
    best.sort(key=lambda entry: -getattr(entry, run.experiment.measure))
    return [entry.choices for entry in best[:_CARRIED_OVER]]


def _steps_for(node: Node, space: Space, seconds: float) -> int:
    run, (architecture, recipe) = node.run, space.example(as_trial=True)
    images, ranks = len(run.searched.split("fit")), run.experiment.gpus_per_trial
    full = space.example()[1].steps_for(images, ranks=ranks)
    if not math.isfinite(seconds):
        return round(full * _UNMEASURED_SHARE)
    # Or decoding would count towards the pace.
    node.prepare_cache(run.searched, [architecture.size], whole=True)
    data = {"dataset": run.searched_file, "train_on": "fit"}
    pace = _seconds_per_step(node, TrainSpec.of(architecture, recipe, steps=10**9, **data))
    affordable = trial_seconds(max(1, seconds), len(node.slots)) / pace
    # A shorter training than inherited weights have had hardly improves them.
    inherited = max((own.steps for own in run.settings.donors), default=0)
    affordable = max(affordable, min(inherited, _MOST_FOR_INHERITED * seconds / pace))
    return min(full, max(_FEWEST_STEPS, int(round(affordable, -1))))


def _seconds_per_step(node: Node, spec: TrainSpec) -> float:
    """From a real training that is stopped after its third report."""
    root, launcher, slot = node.run.folder, node.launcher, node.slots[0]
    with tempfile.TemporaryDirectory(dir=root, prefix=".probe") as scratch:
        Job(spec=spec, score_on="selection").save(Path(scratch))
        process = launcher.start(root, Path(scratch), slot, data_place=node.dataset.place)
        reports: dict[float, float] = {}
        while process.exit is None:
            launcher.poll(0.1)
            if process.metrics:
                reports[process.metrics["step"]] = process.metrics["seconds"]
            if len(reports) >= 3:
                launcher.signal(process, signal.SIGKILL)
        result = Result.find(Path(scratch))
    if len(reports) < 3:
        cause = process.fatal or process.memory_short or (result.cause if result else "it crashed")
        raise UserError(
            f"a first training failed ({cause}); if that is expected, give --trial-steps"
        )
    (first, began), *_, (last, ended) = list(reports.items())[1:]
    # Trainings on one GPU take turns.
    return (ended - began) / (last - first) * (slot.neighbours if slot.gpus else 1)
