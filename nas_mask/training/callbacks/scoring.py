"""Scores a training's validation and test passes, and chooses when to validate."""

import math
import time
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from lightning.pytorch import Callback, Trainer

from nas_mask.data.dataset import Truth
from nas_mask.metrics.accuracy import judged, score
from nas_mask.metrics.scores import Accuracy
from nas_mask.metrics.torch_metric import DetectionAccuracy
from nas_mask.models.detections import Detections

if TYPE_CHECKING:
    from nas_mask.training.module import DetectorModule

NEVER = 2**62  # as a number of steps
MOST_INTERVALS = 10
_COST_SHARE = 0.02  # of a training, for the points of its curve
_WANTED_POINTS, _SMALLEST_SAMPLE = 3, 48
_MIDWAY = 0.75


class Scored(NamedTuple):
    step: int
    truths: list[Truth]
    found: list[Detections]
    accuracy: Accuracy
    seconds: float


class Scoring(Callback):
    """Keeps the `latest` scores of the stages `val` and `test`."""

    def __init__(self) -> None:
        self.latest: dict[str, Scored] = {}

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        self._began = time.time()

    def on_test_start(self, trainer: Trainer, module: Any) -> None:
        self._began = time.time()

    def on_validation_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if not trainer.sanity_checking:
            self._score("val", module, **outputs)

    def on_test_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self._score("test", module, **outputs)

    def _score(
        self, stage: str, module: "DetectorModule", images: np.ndarray, detections: list[Detections]
    ) -> None:
        dataset = module.dataset
        metric = DetectionAccuracy(dataset.classes).to(module.device)
        metric.update(*judged(dataset, images, detections), images)
        truths, found = metric.gathered()
        accuracy = score(truths, found, dataset.classes)
        seconds = time.time() - self._began
        self.latest[stage] = Scored(module.position.step, truths, found, accuracy, seconds)
        module.publish({f"{stage}/map": accuracy.map, f"{stage}/map50": accuracy.map50})


class ValidationSchedule(Callback):
    """Validates at even shares of a training, whether its length is in steps or in seconds.

    Args:
        intervals: How many. By default, as many as cost about 2 % of the training, and on a
            fixed sample of the images if that buys too few. The last is always on all of them.
        midway: Whether to validate at three quarters too, and keep that score in the position.
    """

    def __init__(self, intervals: int | None = None, midway: bool = False) -> None:
        self._intervals, self._midway = intervals, midway
        self._sample: int | None = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._progress = module.position.progress

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        position = module.position
        if self._intervals is None and position.progress >= 1 / MOST_INTERVALS:
            images = int(_COST_SHARE * position.step / position.progress / module.cost_in_steps(1))
            whole = len(module.dataset.split(module.splits["val"]))
            self._sample = min(whole, max(_SMALLEST_SAMPLE, images // _WANTED_POINTS))
            self._intervals = min(MOST_INTERVALS, 1 + images // self._sample)
        before, now = (
            math.floor(share * (self._intervals or 1) + 1e-9)
            for share in (self._progress, position.progress)
        )
        self._progress, midway = position.progress, self._is_midway(module)
        trainer.val_check_batch = 1 if now > before or midway else NEVER
        module.val_sample = None if midway or trainer.should_stop else self._sample

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if self._is_midway(module):
            module.position.midway_map = module.scoring.latest["val"].accuracy.map

    def _is_midway(self, module: "DetectorModule") -> bool:
        position = module.position
        return self._midway and position.midway_map is None and position.progress >= _MIDWAY
