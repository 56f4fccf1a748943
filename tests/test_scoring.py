import json
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TINY, enliven, how_many, shape
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import batched_nms

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.data.cache import ImageCache
from nas_mask.data.dataset import CROWD, DIFFICULT, Truth
from nas_mask.metrics.accuracy import score, score_images
from nas_mask.metrics.resampling import Matches
from nas_mask.metrics.stored import load_detections, save_detections
from nas_mask.metrics.torch_metric import DetectionAccuracy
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


def pycocotools_evaluator(truths, detections, classes):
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
            # COCO ignores a box whose area is out of range, as VOC does a difficult one.
            record(image, box, label, id=number, iscrowd=int(standing == CROWD))
            | {"area": 1e11 if standing == DIFFICULT else float(np.prod(box[2:] - box[:2]))}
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
    return evaluator


def pycocotools_map(truths, detections, classes):
    precision = pycocotools_evaluator(truths, detections, classes).eval["precision"][..., 0, 0]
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


def on_a_grid(images):
    """Boxes and scores so coarse that overlaps and ranks tie, and detections compete."""
    coarse = [own._replace(boxes=np.float32((own.boxes / 16).round() * 16)) for own in images]
    for own in coarse:
        own.boxes[:, 2:] += 32
    return [o._replace(scores=o.scores.round(1)) if hasattr(o, "scores") else o for o in coarse]


@pytest.mark.quick
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("seed", range(how_many(4, 100)))
def test_map_agrees_with_pycocotools(seed, tied, monkeypatch):
    monkeypatch.setattr("nas_mask.metrics.resampling._IMAGES_AT_ONCE", [128, 1, 3, 7][seed % 4])
    truths, detections = random_case(seed, [0, 0, 0, 0, CROWD, DIFFICULT])
    if tied:
        truths, detections = on_a_grid(truths), on_a_grid(detections)
    ours = score(truths, detections, "abcd")
    assert (ours.map50, ours.map) == pytest.approx(pycocotools_map(truths, detections, 4), abs=1e-9)
    assert list(ours.per_class) == ["a", "b", "c"]


@pytest.mark.parametrize("threshold", [0.02, 0.333, 0.9])
def test_precision_and_recall_are_counted_at_the_threshold(threshold):
    truths, detections = random_case(0, [0, 0, 0, 0, CROWD, DIFFICULT])
    kept = [Detections(*(part[own.scores >= threshold] for part in own)) for own in detections]
    hits, alarms, boxes = np.zeros((3, 4))
    for own in pycocotools_evaluator(truths, kept, 4).evalImgs:
        if own and own["aRng"] == [0, 1e10]:
            judged, matched = ~own["dtIgnore"][0], own["dtMatches"][0] > 0
            hits[own["category_id"]] += (judged & matched).sum()
            alarms[own["category_id"]] += (judged & ~matched).sum()
            boxes[own["category_id"]] += (own["gtIgnore"] == 0).sum()
    precision, recall = hits[:3] / (hits + alarms)[:3], hits[:3] / boxes[:3]
    ours = score(truths, detections, "abcd", threshold)
    assert (ours.threshold, ours.precision, ours.recall, ours.f1) == pytest.approx(
        (threshold, precision.mean(), recall.mean(), np.mean(2 / (1 / precision + 1 / recall)))
    )
    assert ours.map == score(truths, detections, "abcd").map


def test_a_score_equal_to_the_threshold_passes():
    assert score([truth(BOX)], [found((BOX, 0.7))], "a", 0.7).recall == 1


def test_scoring_needs_no_torch():
    program = "import sys, nas_mask.metrics.accuracy; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def _score_on_a_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=3)
    truths, detections = random_case(0, [0, 0, CROWD, DIFFICULT])
    metric = DetectionAccuracy("abcd", threshold=0.3)
    for image in [[*range(1, 30, 3), 0], [n for n in range(30) if n % 3 != 1], []][rank]:
        metric.update([truths[image]], [detections[image]], [image])
    with warnings.catch_warnings(action="ignore"):  # the last rank never updated
        assert metric.compute() == score(truths, detections, "abcd", 0.3)
    assert len(metric.gathered()[1]) == 30


def test_the_metric_gathers_uneven_ranks_and_scores_a_repeated_image_once(tmp_path):
    torch.multiprocessing.start_processes(_score_on_a_rank, (tmp_path,), 3, start_method="fork")


@pytest.mark.parametrize("seed", range(3))
def test_resampled_map_is_the_evaluators_on_the_resample(seed):
    truths, detections = random_case(seed, [0, 0, 0, 0, CROWD, DIFFICULT])
    drawn = np.random.default_rng(seed).integers(0, 30, 30)
    repeats = np.stack([np.ones(30, int), np.bincount(drawn, minlength=30)])
    resample = [[own[image] for image in drawn] for own in (truths, detections)]
    expected = [score(truths, detections, "abcd").map, score(*resample, "abcd").map]
    assert Matches.of(truths, detections, 4).mean_ap(repeats) == pytest.approx(expected, abs=1e-9)


def test_a_missed_object_counts():
    assert score([truth(BOX)] * 2, [found((BOX, 0.9)), found()], "a").map == pytest.approx(
        0.505, abs=5e-4
    )


@pytest.mark.parametrize("order", [1, -1])
def test_a_false_alarm_on_an_empty_image_counts(order):
    truths, detections = [truth(BOX), truth()], [found((BOX, 0.9)), found((BOX, 0.95))]
    assert score(truths[::order], detections[::order], "a").map == pytest.approx(0.5)


def test_a_crowded_image_can_score_one():
    boxes = [(20 * x, 20 * y, 20 * x + 10, 20 * y + 10) for x in range(50) for y in range(40)]
    result = score([truth(*boxes)], [found(*((box, 0.9) for box in boxes))], "a")
    assert (result.map, result.recall, result.max_detections) == (1, 1, 4000)


@pytest.mark.parametrize(("alarms", "expected"), [(299, 1 / 300), (300, 0)])
def test_a_sparse_image_is_scored_on_300_detections_of_a_class(alarms, expected):
    detections = found(*[(ELSEWHERE, 0.9)] * alarms, (BOX, 0.5))
    assert score([truth(BOX)], [detections], "a").map == pytest.approx(expected)


def test_no_detection_scores_zero_and_no_truth_is_an_error():
    assert score([truth(BOX)], [found()], "ab").map == 0
    with pytest.raises(UserError, match="no box"):
        score([truth()], [found((BOX, 0.5))], "a")


@pytest.mark.parametrize("standing", [DIFFICULT, CROWD])
@pytest.mark.parametrize("extra", [[], [(ELSEWHERE, 0.95)]])
def test_an_ignored_box_is_neither_hit_nor_miss(standing, extra):
    truths = [truth(BOX, ELSEWHERE, standing=[0, standing])]
    assert score(truths, [found(*extra, (BOX, 0.9))], "a").map == pytest.approx(1)


def test_a_class_that_a_source_does_not_label_is_not_judged_there(dataset):
    images = dataset.splits["val"]
    without = [image for image in images if 0 not in dataset.truth(image).labels]
    detections = [
        found((BOX, 1)) if image in without else Detections(boxes, 0 * boxes[:, 0] + 0.9, labels)
        for image, (boxes, labels, _) in zip(images, map(dataset.truth, images), strict=True)
    ]
    sources = np.isin(np.arange(len(dataset.files)), without).astype(int)
    joined = replace(dataset, sources=sources, source_classes=np.array([[1, 1, 1], [0, 1, 1]]) > 0)
    first = dataset.classes[0]
    assert score_images(dataset, images, detections).per_class[first].map < 1
    assert score_images(joined, images, detections).per_class[first].map == 1


def test_stored_detections_come_back_unchanged(tmp_path):
    detections = random_case(0, [0])[1]
    save_detections(tmp_path / "found.npz", detections)
    for own, loaded in zip(detections, load_detections(tmp_path / "found.npz"), strict=True):
        assert all(map(np.array_equal, own, loaded))


def test_the_suggested_threshold_separates_hits_from_false_alarms():
    result = score([truth(BOX)] * 2, [found((BOX, 0.6), (ELSEWHERE, 0.4))] * 2, "a")
    assert result.f1 == pytest.approx(1)
    assert result.threshold <= 0.6


def test_a_barely_trained_model_scores_the_same_at_any_batch_size(dataset):
    torch.manual_seed(0)
    model = Model.untrained(Architecture.parse(TINY), dataset.classes)
    enliven(model.network, 64)
    images, cache = dataset.splits["val"], ImageCache(dataset, shape(64))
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
