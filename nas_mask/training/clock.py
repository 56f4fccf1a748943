"""How far a training has come, by steps or by time."""

import math
import time
from dataclasses import dataclass

from nas_mask.data.sampling import PLAN_STEPS

_WRAP_UP_SECONDS = 1.0


@dataclass
class Position:
    """What a checkpoint needs to go on with the same batches and rates."""

    step: int = 0
    progress: float = 0.0
    plan_progress: float = 0.0  # at the first step of the current plan
    seconds: float = 0.0
    midway_map: float | None = None
    # Of a training that ends at convergence.
    window_start: int = 0
    window_loss: float = 0.0
    loss_before: float | None = None  # the mean of the window before
    last_step: int | None = None  # once it has converged


class Clock:
    """With `seconds`, the schedule stretches so that scoring ends that long after `started`."""

    def __init__(
        self, position: Position, steps: int | None, seconds: float | None, started: float
    ) -> None:
        self.position, self._steps = position, steps
        self._first = Position(**vars(position))
        self._began = time.time()
        self._deadline = started + (seconds or 0) * (1 - position.progress) - _WRAP_UP_SECONDS

    def next_progress(self, scoring_steps: float) -> float:
        """After the step now under way. Scoring will take as long as `scoring_steps` steps."""
        done = self.position.step + 1
        if self._steps:
            return done / self._steps
        spent, taken = time.time() - self._began, done - self._first.step
        allowed = self._deadline - self._began
        # Two more for the last step's overrun. The first steps are too slow to judge by.
        allowed -= min((scoring_steps + 2) * spent / taken, allowed / 2) if taken > 8 else 0
        share = spent / allowed if allowed > 0 else 1
        by_time = self._first.progress + (1 - self._first.progress) * share
        return min(1, max(by_time, done / (self.position.last_step or math.inf)))

    def advance(self, progress: float) -> None:
        position = self.position
        position.step, position.progress = position.step + 1, progress
        position.seconds = self._first.seconds + time.time() - self._began
        if position.step % PLAN_STEPS == 0:
            position.plan_progress = progress
