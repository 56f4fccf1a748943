"""Ends a training before its length: at a rung, or on a signal."""

from typing import Any

from lightning.pytorch import Callback, Trainer

from nas_mask.base.errors import Interrupted
from nas_mask.base.signals import StopRequest
from nas_mask.training.callbacks.saving import StateCheckpoint


class StopAtStep(Callback):
    """Stops with the schedule unfinished, so that a later job can go on from there."""

    def __init__(self, step: int) -> None:
        self._step = step

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.on_train_batch_end(trainer, module)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if module.position.step >= self._step:
            trainer.should_stop = True


class StopOnSignal(Callback):
    """Saves and raises `Interrupted` on every rank at the same step."""

    def __init__(self, request: StopRequest, checkpoint: StateCheckpoint) -> None:
        self._request, self._checkpoint = request, checkpoint

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._request.listen()  # Lightning's own handler hangs when every rank gets the signal

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if module.largest_of_ranks(bool(self._request)):
            self._checkpoint.save(module)
            raise Interrupted(f"Saved at step {module.position.step}.", self._request.received)
