"""What is known of a candidate on its way up the rungs."""

from collections.abc import Sequence
from typing import NamedTuple

from nas_mask.data.sampling import PLAN_STEPS
from nas_mask.search.run import Record
from nas_mask.search.space import Choices

_RUNG_SHARE = 1 / 8
_SHORTEST_RUNG = 64  # steps; before that, hardly anything is detected


class Candidate(NamedTuple):
    """A rung is named by its steps: 0 measures the costs, and the last is the full trial."""

    number: int
    choices: Choices
    costs: dict[str, float]  # latency, params and macs
    scores: dict[int, float]  # at each rung that it has trained to
    reached: int  # the highest rung that it has finished
    sent_to: int  # the highest rung that it has been sent to
    failed: bool = False

    @property
    def is_waiting(self) -> bool:
        return self.reached == self.sent_to


def rung_steps(trial_steps: int) -> tuple[int, ...]:
    """A trial of fewer than 128 steps is only screened on its costs."""
    steps = max(_SHORTEST_RUNG, PLAN_STEPS * round(_RUNG_SHARE * trial_steps / PLAN_STEPS))
    return (0, steps, trial_steps) if 2 * steps <= trial_steps else (0, trial_steps)


def rung_of(record: Record) -> int:
    job = record.job
    return job.steps or 0 if job.stop_at is None else job.stop_at


def candidate_from(
    history: Sequence[Record], measure: str, calibration_ms: float
) -> Candidate | None:
    """None unless its costs are measured and within the limits."""
    results = [r.result for r in history if r.result and r.state == "complete"]
    if not results or (timing := results[0].timing) is None:
        return None
    first, last = results[0], results[-1]
    return Candidate(
        number=history[0].number,
        choices=history[0].job.choices,
        costs={
            "latency": timing.at_calibration(calibration_ms),
            "params": first.params or 1,
            "macs": first.macs or 1,
        },
        scores={own.steps: getattr(own.accuracy, measure) for own in results if own.accuracy},
        reached=last.steps,
        sent_to=rung_of(history[-1]),
        failed=history[-1].state == "failed",
    )
