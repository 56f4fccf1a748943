"""A comparison's score at three quarters of a training, which tells if it was long enough."""

from typing import Any

import numpy as np
from lightning.pytorch import Trainer

from nas_mask.metrics.accuracy import score
from nas_mask.training.callbacks.scoring import Scored, ValidationSchedule
from nas_mask.training.module import DetectorModule
from nas_mask.training.scoring import fixed_sample

MIDWAY_IMAGES = 128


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
