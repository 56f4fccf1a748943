"""Box voting, against plain loops, and in each copy of the decoder."""

import runpy

import numpy as np
import pytest
import torch
from helpers import ROOT, photo
from runtimes import lively_model
from torchvision.ops import batched_nms, box_iou

from nas_mask.data.letterbox import to_input
from nas_mask.deploy.backends import BACKENDS
from nas_mask.deploy.backends.pytorch import TorchRuntime
from nas_mask.deploy.card import describe
from nas_mask.deploy.convert.source import ExportSource
from nas_mask.deploy.detector import Detector
from nas_mask.models.detections import NMS_IOU, Detections, survivors

EXAMPLE = runpy.run_path(str(ROOT / "nas_mask/deploy/templates/example.py"))


def candidates(count, classes):
    """In clusters, as around objects."""
    random = np.random.default_rng(count)
    objects = random.uniform(0, 600, (count // 6 + 1, 2))
    objects = np.hstack([objects, objects + random.uniform(10, 90, objects.shape)])
    boxes = np.float32(random.choice(objects, count) + random.uniform(-4, 4, (count, 4)))
    scores = np.sort(random.uniform(0.001, 1, count).astype("f4"))[::-1].copy()
    return Detections(boxes, scores, random.integers(0, classes, count))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("count", "classes", "cap"),
    [(0, 1, 9), (1, 1, 9), (60, 2, 9), (90, 3, 300), (900, 3, 300), (900, 1, 110), (900, 1, 200)],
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


@pytest.mark.parametrize("voting", [False, True])
def test_the_example_and_the_end_to_end_graph_vote_only_where_the_model_does(voting, tmp_path):
    model = lively_model(voting=voting, head="objectness")
    for head in model.network.neck.heads:  # large boxes, so that neighbours overlap
        head.prediction.weight.data[:4] *= 0.1
        head.prediction.bias.data[:4] = torch.tensor([0, 0, 0.7, 0.7])
    ours, image = Detector(TorchRuntime(model.network), model.signature), photo(1, 64, 48)
    other = Detector(ours.runtime, model.signature.replace(voting=not voting))
    threshold = float(ours.candidates(image, 0.0).scores[9:11].mean())
    wanted = ours(image, threshold)
    moved = ours.candidates(image, threshold).boxes - other.candidates(image, threshold).boxes
    assert np.abs(moved).max() > 1

    def run(pixels):
        return ours.runtime(to_input(pixels, model.signature.size))

    boxes = EXAMPLE["decode"](describe(model.signature) | {"threshold": threshold}, run, image)[0]
    corners = np.array([[x, y, x + w, y + h] for x, y, w, h in boxes])
    assert corners == pytest.approx(wanted.boxes, abs=0.01)
    BACKENDS["onnx-e2e"].export(ExportSource(model), tmp_path / "model.onnx")
    graph = Detector.load(tmp_path / "model.onnx", threads=1)
    assert graph(image, threshold).boxes == pytest.approx(wanted.boxes, abs=0.01)
    assert graph(image, 1).boxes.shape == (0, 4)
