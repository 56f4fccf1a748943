"""Tells from the training loss when more steps at the full rate would gain little."""

from collections.abc import Callable

from torch import Tensor

from nas_mask.data.sampling import PLAN_STEPS
from nas_mask.training.clock import Position

_FIRST_WINDOW = 32 * PLAN_STEPS  # a shorter mean is too noisy to judge by
_GROWTH = 1.5  # of the steps, from one window's end to the next
_LEAST_FALL = 0.02  # of the mean loss, between two windows


class Convergence:
    """Once the loss has levelled off, the training gets as many steps again, for the decay."""

    def __init__(self, position: Position, agree: Callable[[float], float]) -> None:
        """`agree` gives every rank the same number."""
        self._position, self._agree = position, agree
        self._unread: Tensor | float = 0.0

    def hear(self, losses: Tensor) -> None:
        """After each step. The losses are read only now and then, since a GPU would wait."""
        self._unread = self._unread + losses.sum()
        if self._position.step % PLAN_STEPS == 0 and not self._position.last_step:
            self._judge(self._agree(float(self._unread)))
            self._unread = 0.0

    def _judge(self, loss: float) -> None:
        position = self._position
        position.window_loss += loss
        steps = position.step - position.window_start
        if steps >= max(_FIRST_WINDOW, (_GROWTH - 1) * position.window_start):
            mean, before = position.window_loss / steps, position.loss_before
            if before and mean > (1 - _LEAST_FALL) * before:
                position.last_step = 2 * position.step
            position.window_start, position.window_loss = position.step, 0.0
            position.loss_before = mean
