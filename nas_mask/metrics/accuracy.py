"""The one evaluator: COCO's, through torchmetrics, with up to 300 detections an image."""

from collections.abc import Sequence

import numpy as np
import torch
from torchmetrics.detection import MeanAveragePrecision

from nas_mask.base.errors import UserError
from nas_mask.data.dataset import COUNTED, CROWD, DIFFICULT, Dataset, Truth
from nas_mask.metrics.scores import RECALLS, Accuracy, ClassAccuracy
from nas_mask.models.detections import MAX_DETECTIONS, Detections

# COCO ignores a box whose area is out of range, which is how VOC treats a difficult one.
_IGNORED_AREA = 1e11


def score(truths: Sequence[Truth], found: Sequence[Detections], classes: Sequence[str]) -> Accuracy:
    if not any((truth.standing == COUNTED).any() for truth in truths):
        raise UserError("there is no box to score against")
    metric = MeanAveragePrecision(
        max_detection_thresholds=[MAX_DETECTIONS - 2, MAX_DETECTIONS - 1, MAX_DETECTIONS],
        extended_summary=True,
        backend="faster_coco_eval",
        sync_on_compute=False,
    )
    metric.update(
        [{key: torch.from_numpy(v) for key, v in own._asdict().items()} for own in found],
        [_target(truth) for truth in truths],
    )
    result = metric.compute()
    # [IoU, recall, class] for all areas; -1 marks a class without boxes.
    precisions, scores = (result[key][..., 0, -1].numpy() for key in ("precision", "scores"))
    occurs = precisions[0, 0] >= 0
    labels = result["classes"].reshape(-1).numpy()[occurs]
    precisions, scores = precisions[..., occurs], scores[..., occurs]
    return Accuracy(
        map50=precisions[0].mean(),
        map=precisions.mean(),
        images=len(truths),
        max_detections=MAX_DETECTIONS,
        per_class={
            classes[label]: ClassAccuracy(
                map50=own[0].mean(), map=own.mean(), precisions=own[0].round(3).tolist()
            )
            for label, own in zip(labels, precisions.transpose(2, 0, 1), strict=True)
        },
        **_best_operating_point(precisions[0], scores[0]),
    )


def score_images(dataset: Dataset, images: np.ndarray, found: Sequence[Detections]) -> Accuracy:
    return score([dataset.truth(image) for image in images], found, dataset.classes)


def _target(truth: Truth) -> dict[str, torch.Tensor]:
    return {
        "boxes": torch.from_numpy(truth.boxes),
        "labels": torch.from_numpy(truth.labels),
        "iscrowd": torch.from_numpy(truth.standing == CROWD).long(),
        "area": torch.from_numpy(np.where(truth.standing == DIFFICULT, _IGNORED_AREA, 0)),
    }


def _best_operating_point(precisions: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """The one score threshold with the best mean F1, read off the [recall, class] curves."""
    thresholds = np.linspace(0.05, 0.95, 91)
    reached = (scores[1:] >= thresholds[:, None, None]).sum(axis=1)
    recall = RECALLS[reached]
    precision = np.take_along_axis(precisions, reached, axis=0) * (reached > 0)
    f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).mean(axis=1)
    ties = np.flatnonzero(f1 == f1.max())
    best = ties[len(ties) // 2]
    return {
        "precision": precision[best].mean(),
        "recall": recall[best].mean(),
        "f1": f1[best],
        "threshold": round(thresholds[best], 2),
    }
