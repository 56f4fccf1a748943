"""Scoring for a comparison's trainings, whose large references are dear to run on a whole split."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer

from nas_mask.deploy.backends.onnx import OnnxRuntime
from nas_mask.deploy.convert.onnx_graphs import quick_graph
from nas_mask.deploy.detector import Detector
from nas_mask.metrics.accuracy import score
from nas_mask.models.detections import SCORING_THRESHOLD, Detections, detect
from nas_mask.training.callbacks.scoring import Scored, ValidationSchedule
from nas_mask.training.module import DetectorModule
from nas_mask.training.scoring import fixed_sample

MIDWAY_IMAGES = 128
_PREPARED_AT_ONCE = 8
_PIXELS_WORTH_AN_EXPORT = 2**23  # which takes about half a second


class ComparedModule(DetectorModule):
    """On a CPU it scores in ONNX Runtime, which gives torch's float32 results in less time."""

    _exported: tuple[int, OnnxRuntime] | None = None  # the step, and its runtime

    def _detect(self, images: np.ndarray) -> list[Detections]:
        signature, step = self.signature, self.position.step
        if self.device.type != "cpu" or len(images) * signature.size.area < _PIXELS_WORTH_AN_EXPORT:
            return super()._detect(images)
        if not self._exported or self._exported[0] != step:
            graph = quick_graph(self.learner.averaged)
            self._exported = step, OnnxRuntime(graph, torch.get_num_threads())
        detector, sizes = Detector(self._exported[1], signature), self.dataset.sizes
        found: list[Detections] = []

        def detect_in(fitted: np.ndarray, size: np.ndarray) -> Detections:
            return detect(detector.raw_of_fitted(fitted), signature, size, SCORING_THRESHOLD)

        # Two images at a time: the largest reference ends last, and would leave a core idle.
        with ThreadPoolExecutor(2) as pool:
            for start in range(0, len(images), _PREPARED_AT_ONCE):
                chosen = images[start : start + _PREPARED_AT_ONCE]
                found += pool.map(detect_in, map(self._cache.image, chosen), sizes[chosen])
                self._cache.release()
                self.heartbeat()
        return found


class MidwaySchedule(ValidationSchedule):
    """Scores midway on a sample. That only has to tell whether the model is still improving."""

    def __init__(self, intervals: int | None) -> None:
        super().__init__(intervals, midway=True)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        super().on_train_batch_end(trainer, module)
        if self._is_midway(module) and not trainer.should_stop:
            module.val_sample = MIDWAY_IMAGES


def midway_map(module: DetectorModule, scored: Scored) -> float | None:
    """For the whole split: the final score, less what the sample has gained since midway."""
    midway, dataset = module.position.midway_map, module.dataset
    images = dataset.split(module.splits["val"])
    final_map = scored.accuracy.map
    # In a training of a step or two, midway is the end, which is scored in full.
    if midway is None or midway == final_map or len(images) <= MIDWAY_IMAGES:
        return midway
    places = np.searchsorted(np.sort(images), fixed_sample(dataset, images, MIDWAY_IMAGES))
    truths, found = ([own[place] for place in places] for own in (scored.truths, scored.found))
    return final_map - (score(truths, found, dataset.classes).map - midway)
