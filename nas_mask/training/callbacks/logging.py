"""Reports a training's losses, and keeps its history as `metrics.csv`."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from nas_mask.base.errors import DivergedError
from nas_mask.base.files import write_csv
from nas_mask.training.module import DetectorModule

METRICS_FILE = "metrics.csv"
_COLUMNS = ("step", "progress", "seconds", "box_loss", "score_loss", "map50", "map")
_REPORT_SECONDS, _HEARTBEAT_SECONDS = 1.0, 30.0
_LOG_STEPS, _ROWS = 64, 200

Report = Callable[[dict[str, float]], None]


class MetricsLog(Callback):
    """Reads the losses only now and then, since that makes the host wait for a GPU.

    Args:
        writing: Gives the path at which to write the file.
        report: Hears the latest row about once a second.
    """

    def __init__(self, writing: Callable[[], AbstractContextManager[Path]], report: Report) -> None:
        self._writing, self._report = writing, report
        self._rows: list[list[float]] = []
        self._reported = 0.0

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        began = time.time()

        def beat() -> None:  # scoring a large split must not look like a hang
            if time.time() > max(began, self._reported) + _HEARTBEAT_SECONDS:
                self._tell(module)

        module.heartbeat = beat

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        position = module.position
        due = trainer.should_stop or time.time() > self._reported + _REPORT_SECONDS
        if due or position.step % _LOG_STEPS == 0:
            row = self._tell(module) if due else self._row(module)
            if position.progress * _ROWS >= len(self._rows):
                self._rows.append([round(value, 4) for value in row])
            losses = dict(zip(("train/box_loss", "train/score_loss"), row[3:], strict=True))
            module.publish(losses | {"train/loss": sum(row[3:])})

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        accuracy, row = module.scoring.latest["val"].accuracy, self._row(module)
        if self._rows and self._rows[-1][0] == module.position.step:
            row = self._rows.pop()[: len(row)]
        self._rows.append([round(value, 4) for value in (*row, accuracy.map50, accuracy.map)])

    def state_dict(self) -> dict[str, Any]:
        return {"history": self._rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rows = state["history"]

    def write(self) -> None:
        blanks = [""] * len(_COLUMNS)
        with self._writing() as path:
            write_csv(path, _COLUMNS, ([*row, *blanks[len(row) :]] for row in self._rows))

    def _tell(self, module: DetectorModule) -> list[float]:
        row, self._reported = self._row(module), time.time()
        if module.trainer.is_global_zero:
            self._report(dict(zip(_COLUMNS, row, strict=False)))
        return row

    def _row(self, module: DetectorModule) -> list[float]:
        position = module.position
        if not module.losses.isfinite().all():
            raise DivergedError(f"the loss was no longer finite at step {position.step}")
        return [position.step, position.progress, position.seconds, *module.losses.tolist()]
