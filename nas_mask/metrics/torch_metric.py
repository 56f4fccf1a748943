"""The evaluator as a torchmetrics metric, for Lightning's callbacks and for several ranks."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from nas_mask.data.dataset import Truth
from nas_mask.metrics.accuracy import score
from nas_mask.metrics.scores import Accuracy
from nas_mask.models.detections import Detections


class DetectionAccuracy(Metric):
    """Collects images with `update`; `compute` gives their `Accuracy`.

    Under DDP every rank must call `compute`, which gathers them all. Ranks may hold different
    numbers of images, or none. An image that a sampler repeated is scored once.

    Args:
        classes: The class names, by label.
        threshold: Where precision, recall and F1 are taken; by default, at the best F1.
        **options: Those of `torchmetrics.Metric`, such as `sync_on_compute`.
    """

    full_state_update = False
    is_differentiable = False
    higher_is_better = True
    counts: list[torch.Tensor]  # rows of image id, labelled boxes, detections
    labelled: list[torch.Tensor]  # rows of box, label, standing
    detected: list[torch.Tensor]  # rows of box, score, label

    def __init__(self, classes: Sequence[str], threshold: float | None = None, **options: Any):
        super().__init__(**options)
        self.classes, self.threshold = tuple(classes), threshold
        for name in ("counts", "labelled", "detected"):
            self.add_state(name, [], dist_reduce_fx="cat")
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._append([], [], [])  # so that a rank without images gathers tensors of one type

    def update(
        self, truths: Sequence[Truth], found: Sequence[Detections], image_ids: Iterable[int]
    ) -> None:
        rows = zip(image_ids, truths, found, strict=True)
        self._append(
            [np.array([int(image), len(a.labels), len(b.labels)]) for image, a, b in rows],
            [np.column_stack([own.boxes, own.labels, own.standing]) for own in truths],
            [np.column_stack([own.boxes, own.scores, own.labels]) for own in found],
        )

    def compute(self) -> Accuracy:
        return score(*self._images(), self.classes, self.threshold)

    def gathered(self) -> tuple[list[Truth], list[Detections]]:
        """Every rank's images, once each, in order of id. Every rank must call it."""
        with self.sync_context(should_sync=self.sync_on_compute):
            return self._images()

    def _append(self, *states: list[np.ndarray]) -> None:
        for state, arrays in zip((self.counts, self.labelled, self.detected), states, strict=True):
            flat = np.concatenate([np.empty(0), *(array.ravel() for array in arrays)])
            state.append(torch.from_numpy(flat).to(self.device))

    def _images(self) -> tuple[list[Truth], list[Detections]]:
        counts, labelled, detected = (
            dim_zero_cat([own.cpu() for own in state] if isinstance(state, list) else state)
            .cpu()
            .numpy()
            for state in (self.counts, self.labelled, self.detected)
        )
        ids, *sizes = counts.astype(int).reshape(-1, 3).T
        truths, found = (
            np.split(rows.reshape(-1, 6).astype(np.float32), own.cumsum()[:-1])
            for rows, own in zip((labelled, detected), sizes, strict=True)
        )
        once = np.unique(ids, return_index=True)[1]
        return (
            [
                Truth(a[:, :4], a[:, 4].astype(int), a[:, 5].astype(np.int8))
                for a in (truths[n] for n in once)
            ],
            [Detections(b[:, :4], b[:, 4], b[:, 5].astype(int)) for b in (found[n] for n in once)],
        )
