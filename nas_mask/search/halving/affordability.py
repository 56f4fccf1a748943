"""Which candidates a budget can pay for."""

import math
from collections.abc import Sequence

from nas_mask.search.trial import Trial

_MOST_OF_BUDGET = 1 / 6  # for one trial


def affordable_macs(trials: Sequence[Trial], steps: int, budget_seconds: float | None) -> float:
    """The largest network whose full trial should fit, judged from the trainings so far.

    Time is taken to grow as fast as MACs. On a GPU it grows more slowly, and each larger network
    that proves quick raises the limit.
    """
    limits = [
        trial.costs["macs"] * budget_seconds * _MOST_OF_BUDGET * own.steps / (own.seconds * steps)
        for trial in trials
        if budget_seconds and "macs" in trial.costs
        for record in trial.records[-2:]
        if (own := record.result) and own.steps and own.seconds
    ]
    return max(limits, default=math.inf)
