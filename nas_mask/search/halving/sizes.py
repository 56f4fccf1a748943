"""Other input sizes for good models.

Training zooms its images, so weights serve at nearby sizes too. Scoring them there takes seconds,
fills the gaps of the front, and lets each design meet its rivals at their own latency.
"""

import math
from collections.abc import Iterator, Sequence

from nas_mask.data.shape import InputShape
from nas_mask.search.space import Choices, Space
from nas_mask.search.trial import Trial

_LEAST_AREA, _MOST_AREA = 0.5, 1.8  # as factors on the area that the weights were trained at
_SCORING_SHARE = 0.2  # of the time spent in training
_LEAST_FITTED_AREA = 0.25
_LATENCY_MARGIN = 0.95


def nearby_sizes(
    space: Space, front: Sequence[Trial], trials: Sequence[Trial]
) -> Iterator[tuple[Trial, Choices]]:
    """Trained trials of the `front`, each with choices of another size. The nearest come first."""
    results = [(own, result) for own in trials if (result := own.latest.result)]
    scoring = sum(result.scoring_seconds for own, result in results if own.weights_of is not None)
    if scoring > _SCORING_SHARE * sum(result.seconds for _, result in results):
        return
    owners = {own.owner for own in front}
    options = [
        (abs(math.log(area)), trial, choices)
        for trial in trials
        if trial.number in owners
        for area, choices in _other_sizes(space, trial)
        if _LEAST_AREA <= area <= _MOST_AREA
    ]
    yield from ((trial, choices) for _, trial, choices in sorted(options, key=lambda own: own[0]))


def within_latency(space: Space, trial: Trial, limit: float) -> Choices | None:
    """A trial that is too slow, at the largest size that should be fast enough."""
    if (latency := trial.costs.get("latency", 0)) <= limit:
        return None
    most = _LATENCY_MARGIN * limit / latency
    fitting = [own for own in _other_sizes(space, trial) if _LEAST_FITTED_AREA <= own[0] <= most]
    return max(fitting, key=lambda own: own[0])[1] if fitting else None


def _other_sizes(space: Space, trial: Trial) -> Iterator[tuple[float, Choices]]:
    """Each with its area, as a factor on the trial's."""
    own = InputShape.parse(trial.latest.job.spec.architecture["size"])
    for label, fields in space.axes.get("size", {}).items():
        choices = trial.choices | {"size": label}
        changes_no_more = (
            fields.keys() - {"batch"} == {"size"} and space.complete(choices) == choices
        )
        if changes_no_more and (area := InputShape.parse(fields["size"]).area / own.area) != 1:
            yield area, choices
