"""Saves a training's state as it goes, and takes it up again."""

import os
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from nas_mask.base.errors import DivergedError, SurroundingsError, UserError
from nas_mask.models.checkpoint import load_tensors, save_tensors
from nas_mask.training.callbacks.logging import MetricsLog
from nas_mask.training.module import DetectorModule

SAVE_VARIABLE = "NAS_MASK_SAVE_SECONDS"


class StateCheckpoint(Callback):
    """Lightning's own checkpoints are not written atomically, and hold the weights twice.

    Args:
        path: The state's file. It is loaded if it exists.
        metrics: Its rows are part of the state, and its file is written along with it.
        earlier: A state to start from, until `path` exists.
    """

    def __init__(self, path: Path, metrics: MetricsLog, earlier: Path | None = None) -> None:
        self._path, self._metrics, self._earlier = path, metrics, earlier
        self._interval = float(os.environ.get(SAVE_VARIABLE, 20))

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        self._saved = time.time()
        if path := next((p for p in (self._path, self._earlier) if p and p.exists()), None):
            try:
                state = load_tensors(path, "learner")
            except UserError as error:
                advice = "delete it to start this training again"
                raise SurroundingsError(f"{error}; {advice}") from error
            module.on_load_checkpoint(state)
            self._metrics.load_state_dict(state)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if time.time() > self._saved + self._interval:
            self.save(module)

    def save(self, module: DetectorModule) -> None:
        if not module.losses.isfinite().all():
            raise DivergedError(f"the loss was no longer finite at step {module.position.step}")
        if module.trainer.is_global_zero:
            module.on_save_checkpoint(state := self._metrics.state_dict())
            save_tensors(self._path, state)
            self._metrics.write()
        self._saved = time.time()
