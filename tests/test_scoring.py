import json

import numpy as np
import pytest
import torch
from helpers import TINY, enliven
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import batched_nms

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.data.cache import ImageCache
from nas_mask.data.dataset import CROWD, DIFFICULT, Truth
from nas_mask.metrics.accuracy import score, score_images
from nas_mask.metrics.resampling import Matches
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.models.detections import NMS_IOU, Detections, suppress
from nas_mask.training.scoring import detect_cached

BOX, ELSEWHERE = (10, 10, 30, 30), (60, 60, 90, 90)


def truth(*boxes, labels=None, standing=None):
    zeros = [0] * len(boxes)
    return Truth(
        np.float32(boxes).reshape(-1, 4), np.int64(labels or zeros), np.int8(standing or zeros)
    )


def found(*pairs):
    boxes, scores = zip(*pairs, strict=True) if pairs else ((), ())
    return Detections(
        np.float32(boxes).reshape(-1, 4), np.float32(scores), np.zeros(len(pairs), int)
    )


def pycocotools_map(truths, detections, classes):
    def record(image, box, label, **more):
        x, y, right, bottom = map(float, box)
        return {
            "image_id": image,
            "category_id": int(label),
            "bbox": [x, y, right - x, bottom - y],
            **more,
        }

    rows = [(image, *row) for image, own in enumerate(truths) for row in zip(*own, strict=True)]
    wanted = COCO()
    wanted.dataset = {
        "images": [{"id": image} for image in range(len(truths))],
        "categories": [{"id": label} for label in range(classes)],
        "annotations": [
            record(image, box, label, id=number, iscrowd=int(standing == CROWD), area=1)
            for number, (image, box, label, standing) in enumerate(rows, 1)
        ],
    }
    wanted.createIndex()
    given = [
        record(image, box, label, score=float(confidence))
        for image, own in enumerate(detections)
        for box, confidence, label in zip(*own, strict=True)
    ]
    evaluator = COCOeval(wanted, wanted.loadRes(given), "bbox")
    evaluator.params.maxDets = [300]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0, 0]
    return precision[0][precision[0] >= 0].mean(), precision[precision >= 0].mean()


def random_case(seed, standings):
    random, truths, detections = np.random.default_rng(seed), [], []
    for count in random.integers(0, 12, 30):
        corners = random.uniform(0, 60, (count, 2))
        boxes = np.float32(np.hstack([corners, corners + random.uniform(10, 40, (count, 2))]))
        labels = random.integers(0, 3, count)
        truths.append(Truth(boxes, labels, np.int8(random.choice(standings, count))))
        near = random.integers(0, max(count, 1), 3 * count)
        guessed = np.where(
            random.random(len(near)) < 0.8, labels[near], random.integers(0, 4, len(near))
        )
        scores = np.sort(np.float32(random.random(len(near))))[::-1].copy()
        detections.append(
            Detections(
                np.float32(boxes[near] + random.normal(0, 1.2, (len(near), 4))), scores, guessed
            )
        )
    return truths, detections


@pytest.mark.parametrize("seed", range(5))
def test_map_agrees_with_pycocotools(seed):
    truths, detections = random_case(seed, [0, 0, 0, 0, CROWD])
    ours = score(truths, detections, "abcd")
    assert (ours.map50, ours.map) == pytest.approx(
        pycocotools_map(truths, detections, 4), abs=0.001
    )
    assert list(ours.per_class) == ["a", "b", "c"]


@pytest.mark.parametrize("seed", range(3))
def test_resampled_map_is_the_evaluators_on_the_resample(seed):
    truths, detections = random_case(seed, [0, 0, 0, 0, CROWD, DIFFICULT])
    drawn = np.random.default_rng(seed).integers(0, 30, 30)
    repeats = np.stack([np.ones(30, int), np.bincount(drawn, minlength=30)])
    resample = [[own[image] for image in drawn] for own in (truths, detections)]
    expected = [score(truths, detections, "abcd").map, score(*resample, "abcd").map]
    assert Matches.of(truths, detections, 4).mean_ap(repeats) == pytest.approx(expected, abs=0.001)


def test_a_missed_object_counts():
    assert score([truth(BOX)] * 2, [found((BOX, 0.9)), found()], "a").map == pytest.approx(
        0.505, abs=5e-4
    )


@pytest.mark.parametrize("order", [1, -1])
def test_a_false_alarm_on_an_empty_image_counts(order):
    truths, detections = [truth(BOX), truth()], [found((BOX, 0.9)), found((BOX, 0.95))]
    assert score(truths[::order], detections[::order], "a").map == pytest.approx(0.5)


def test_a_crowded_image_can_score_one():
    boxes = [(20 * n, 0, 20 * n + 10, 10) for n in range(228)]
    assert score(
        [truth(*boxes)], [found(*((box, 0.9) for box in boxes))], "a"
    ).map == pytest.approx(1)


def test_no_detection_scores_zero_and_no_truth_is_an_error():
    assert score([truth(BOX)], [found()], "ab").map == 0
    with pytest.raises(UserError, match="no box"):
        score([truth()], [found((BOX, 0.5))], "a")


@pytest.mark.parametrize("standing", [DIFFICULT, CROWD])
@pytest.mark.parametrize("extra", [[], [(ELSEWHERE, 0.95)]])
def test_an_ignored_box_is_neither_hit_nor_miss(standing, extra):
    truths = [truth(BOX, ELSEWHERE, standing=[0, standing])]
    assert score(truths, [found(*extra, (BOX, 0.9))], "a").map == pytest.approx(1)


def test_the_suggested_threshold_separates_hits_from_false_alarms():
    result = score([truth(BOX)] * 2, [found((BOX, 0.6), (ELSEWHERE, 0.4))] * 2, "a")
    assert result.f1 == pytest.approx(1)
    assert result.threshold <= 0.6


def test_a_barely_trained_model_scores_the_same_at_any_batch_size(dataset):
    torch.manual_seed(0)
    model = Model.untrained(Architecture.parse(TINY), dataset.classes)
    enliven(model.network, 64)
    images, cache = dataset.splits["val"], ImageCache(dataset, 64)
    one, many = (
        score_images(dataset, images, detect_cached(model, dataset, images, cache, n))
        for n in (1, 32)
    )
    assert one.images == 21
    assert 0 < one.map == pytest.approx(many.map, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_nms_agrees_with_torchvision(seed):
    for boxes, scores, labels in random_case(seed, [0])[1]:
        expected = batched_nms(*map(torch.from_numpy, (boxes, scores, labels)), NMS_IOU)
        assert suppress(boxes, scores, labels).tolist() == expected.tolist()


def test_eval_repeats_the_trainings_score_and_writes_what_it_scored(
    trained, faces, dataset, tmp_path
):
    result = api.evaluate(trained.checkpoint, faces, predictions=tmp_path / "found.json")
    assert result.map == pytest.approx(trained.map, abs=1e-4)
    records, detections = json.loads((tmp_path / "found.json").read_text()), []
    for image in dataset.splits["val"]:
        own = [record for record in records if record["file_name"] == dataset.path(image).name]
        boxes = [[x, y, x + w, y + h] for x, y, w, h in (record["bbox"] for record in own)]
        labels = [dataset.classes.index(record["category"]) for record in own]
        detections.append((boxes, [record["score"] for record in own], labels))
    truths = [dataset.truth(image) for image in dataset.splits["val"]]
    assert (result.map50, result.map) == pytest.approx(
        pycocotools_map(truths, detections, 3), abs=0.001
    )


def test_eval_matches_classes_by_name(trained, faces, tmp_path):
    experiment = {"data": {"path": str(faces), "leave_out": "mask"}}
    (tmp_path / "fewer.yaml").write_text(json.dumps(experiment))
    result = api.evaluate(trained.checkpoint, tmp_path / "fewer.yaml")
    assert list(result.per_class) == ["no_mask", "mask_incorrect"]
    assert result.per_class["no_mask"].map == pytest.approx(
        trained.per_class["no_mask"].map, abs=1e-4
    )
