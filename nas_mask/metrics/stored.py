"""A split's detections on disk, so that a model's errors can be shown without running it again."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nas_mask.base.files import write_bytes
from nas_mask.models.detections import Detections

DETECTIONS_FILE = "detections.npz"  # beside the weights, for the split that they were scored on


def save_detections(path: Path, found: Sequence[Detections]) -> None:
    boxes, scores, labels = map(np.concatenate, zip(*found, strict=True))
    content, counts = io.BytesIO(), [len(own.scores) for own in found]
    np.savez(content, counts=counts, boxes=boxes, scores=scores, labels=labels.astype(np.int32))
    write_bytes(path, content.getbuffer())


def load_detections(path: Path) -> list[Detections]:
    with np.load(path) as stored:
        ends = stored["counts"].cumsum()[:-1]
        columns = [np.split(stored[name], ends) for name in Detections._fields]
    return [Detections(*own) for own in zip(*columns, strict=True)]
