"""Stops a search in which every trial fails, or is over the limits."""

from collections import Counter, defaultdict

from nas_mask.base.errors import UserError
from nas_mask.jobs.job import Job, Result
from nas_mask.search.front import complete_trials
from nas_mask.search.run import Run

_FAILURES_AT_START, _FAILURES_LATER, _REJECTIONS = 5, 15, 100


class CircuitBreaker:
    def __init__(self) -> None:
        # Per rung, since candidates that pass a low one may all fail at the next.
        self._streaks: dict[int, Counter[str]] = defaultdict(Counter)

    def hear(self, run: Run, job: Job, result: Result) -> None:
        streak = self._streaks[job.steps]
        streak[result.state] += 1
        if result.state == "complete":
            streak.clear()
        elif streak["failed"] >= _FAILURES_AT_START and (
            streak["failed"] >= _FAILURES_LATER or not complete_trials(run)
        ):
            raise UserError(
                f"the search stopped: {streak['failed']} trials in a row failed. "
                f"The last: {result.cause}"
            )
        elif streak["rejected"] >= _REJECTIONS:
            raise UserError(
                f"the search stopped: {_REJECTIONS} candidates in a row were over the limits. The "
                f"last: {result.cause}. Raise the limit, or search a space of smaller models"
            )
