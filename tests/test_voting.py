"""Box voting, against plain loops."""

import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms, box_iou

from nas_mask.models.detections import NMS_IOU, Detections, survivors

pytestmark = pytest.mark.quick


def candidates(count, classes):
    """In clusters, as around objects."""
    random = np.random.default_rng(count)
    objects = random.uniform(0, 600, (count // 6 + 1, 2))
    objects = np.hstack([objects, objects + random.uniform(10, 90, objects.shape)])
    boxes = np.float32(random.choice(objects, count) + random.uniform(-4, 4, (count, 4)))
    scores = np.sort(random.uniform(0.001, 1, count).astype("f4"))[::-1].copy()
    return Detections(boxes, scores, random.integers(0, classes, count))


@pytest.mark.parametrize(
    ("count", "classes", "cap"), [(0, 1, 9), (1, 1, 9), (60, 2, 9), (90, 3, 300), (900, 3, 300)]
)
def test_nms_and_voting_agree_with_torchvision_and_plain_loops(count, classes, cap):
    found = candidates(count, classes)
    kept = batched_nms(*map(torch.tensor, found), NMS_IOU)[:cap].numpy()
    assert all(map(np.array_equal, survivors(found, cap), found.select(kept)))
    voted, ious = survivors(found, cap, voting=True), box_iou(*[torch.tensor(found.boxes)] * 2)
    assert all(map(np.array_equal, voted[1:], found.select(kept)[1:]))
    for row, got in zip(kept, voted.boxes, strict=True):
        total, weight = np.zeros(4), 0.0
        for overlap, box, score, label in zip(ious[row].tolist(), *found, strict=True):
            if overlap > NMS_IOU and label == found.labels[row]:
                total, weight = total + score**2 * box, weight + score**2
        assert got == pytest.approx(total / weight, abs=1e-3)
    assert count < 2 or np.abs(voted.boxes - found.boxes[kept]).max() > 1
