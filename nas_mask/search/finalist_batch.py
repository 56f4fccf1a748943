"""The batch of a finalist that trains for a time.

Small batches suit a search's short trials. A long training is held back by their noise, and they
leave cores or a GPU idle.
"""

import math

from nas_mask.search.run import FINALISTS, Run
from nas_mask.search.space import Space
from nas_mask.search.trial import Record
from nas_mask.training.spec import TrainSpec
from nas_mask.training.teacher import without_teacher

_FITTED_STEPS = 800  # the length that the fitted batch suits
_MOST_GROWTH = 3


def with_grown_batch(run: Run, space: Space, spec: TrainSpec, trial: Record) -> TrainSpec:
    """It grows with the root of the steps that would fit at the pace of `trial`.

    A finalist that was begun with another batch keeps it, so that its work is not lost.
    """
    result = trial.result
    if not (space.batch_follows_size and spec.seconds and result and result.seconds):
        return spec
    for begun in (own.job.spec for own in run.records(FINALISTS)):
        kept = _with_batch(spec, begun.recipe["batch"])
        if without_teacher(kept).key == without_teacher(begun).key:
            return kept
    # A trial's step may have been worth several of the fitted batch.
    worth = trial.job.spec.recipe["batch"] / space.for_retraining(trial.job.spec).recipe["batch"]
    steps = spec.seconds * worth * result.steps / result.seconds
    # With fewer steps than its trial, `export` would take the trial's weights.
    growth = math.sqrt(steps / max(_FITTED_STEPS, result.steps) / spec.ranks)
    return _with_batch(spec, round(spec.recipe["batch"] * min(_MOST_GROWTH, max(1, growth))))


def _with_batch(spec: TrainSpec, batch: int) -> TrainSpec:
    return spec.replace(recipe=spec.recipe | {"batch": batch})
