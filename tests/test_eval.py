"""`eval`: its threshold, its cap, files of detections, and Ultralytics' exports."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import photo, put
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from runtimes import lively_model, write_yolo

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.deploy.detector import Detector
from nas_mask.models.checkpoint import Model


def test_precision_and_recall_are_at_the_models_own_threshold(trained, faces, dataset, tmp_path):
    model = Model.load(Path(trained.checkpoint))
    replace(model, signature=model.signature.replace(threshold=0.7)).save(tmp_path / "strict.ckpt")
    own = api.evaluate(tmp_path / "strict.ckpt", faces)
    asked, lax = (api.evaluate(trained.checkpoint, faces, threshold=t) for t in (0.7, 0.05))
    assert own.threshold == 0.7 and own == asked
    assert own.map == lax.map and own.recall < lax.recall and own.precision > lax.precision


def test_predictions_replace_only_earlier_predictions(trained, faces, tmp_path):
    for _ in range(2):
        api.evaluate(trained.checkpoint, faces, predictions=tmp_path / "found.json")
    for path in (put(tmp_path / "found.json", "edited"), put(tmp_path / "labels.json", "edited")):
        with pytest.raises(UserError, match=path.name):
            api.evaluate(tmp_path / "never loaded.onnx", faces, predictions=path)
        assert path.read_text() == "edited"


def test_a_perfect_detector_scores_1_on_2000_boxes_in_an_image(tmp_path):
    """Each of the coarse cells holds an object, and the model says just that."""
    model = lively_model(size="512x256", head="anchor_free")
    coarse, fine = (head.prediction for head in model.network.neck.heads)
    side = np.log(6 / model.signature.priors[1][0])
    for layer, biases in ((fine, [0, 0, 0, 0, -20, -20]), (coarse, [0, 0, side, side, 3, -5])):
        layer.weight.data.zero_()
        layer.bias.data.copy_(layer.bias.new_tensor(biases))
    model.save(tmp_path / "model.ckpt")
    rows = [
        f"0 {(x + 0.5) / 64} {(y + 0.5) / 32} {6 / 512} {6 / 256}" for x, y in np.ndindex(64, 32)
    ]
    for seed, split in enumerate(("train", "val")):
        put(tmp_path / f"data/images/{split}/{seed}.png", photo(seed, 512, 256))
        put(tmp_path / f"data/labels/{split}/{seed}.txt", "\n".join(rows))
    put(tmp_path / "data/data.yaml", "train: images/train\nval: images/val\nnames: [a, b]")
    assert api.evaluate(tmp_path / "model.ckpt", tmp_path / "data").map == pytest.approx(1)
    shipped = api.export(tmp_path / "model.ckpt", tmp_path / "out", data=tmp_path / "data")["onnx"]
    assert shipped.map == pytest.approx(1)
    assert len(Detector.load(shipped.path)(photo(0, 512, 256)).scores) == 2048


CATEGORIES = [{"id": 13, "name": "cat"}, {"id": 11, "name": "dog"}]


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    """A dataset whose splits reuse ids and file names, and noisy detections on its val images."""
    folder, random = tmp_path_factory.mktemp("coco"), np.random.default_rng(0)
    for offset, split in enumerate(("train", "val")):
        images = [{"id": 90 - 7 * n, "file_name": f"{n}.png"} for n in range(5)]
        boxes = []
        for number, image in enumerate(images):
            put(folder / split / image["file_name"], photo(10 * offset + number))
            for category in random.choice([11, 13], 3).tolist():
                box = random.integers(20, 70, 4).tolist()
                boxes.append(
                    {"id": len(boxes) + 1, "image_id": image["id"], "category_id": category}
                    | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0}
                )
        labels = {"images": images, "annotations": boxes, "categories": CATEGORIES}
        put(folder / split / "_annotations.coco.json", json.dumps(labels))
    found = [
        {key: own[key] for key in ("image_id", "category_id")}
        | {"bbox": random.normal(own["bbox"], 3).tolist(), "score": random.random()}
        for own in boxes * 2
    ]
    return folder, labels, found


def pycocotools_map(folder, results):
    truth = COCO(folder / "val/_annotations.coco.json")
    scorer = COCOeval(truth, truth.loadRes(json.loads(results.read_text())), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return scorer.stats[0]


@pytest.mark.quick
def test_any_tools_detections_score_as_in_pycocotools(coco, tmp_path):
    folder, labels, found = coco
    theirs, ours = put(tmp_path / "theirs.json", json.dumps(found)), tmp_path / "ours.json"
    result = api.evaluate(theirs, folder, predictions=ours)
    assert 0.2 < result.map == pytest.approx(pycocotools_map(folder, theirs), abs=1e-6)
    assert result.map == pytest.approx(pycocotools_map(folder, ours), abs=1e-6)
    by_name = [
        {"file_name": f"C:\\shots\\{own['file_name']}", "category": own["category"].title()}
        | {"bbox": own["bbox"], "score": own["score"]}
        for own in json.loads(ours.read_text())
    ]
    elsewhere = by_name[0] | {"file_name": "another.png"}
    for form in (by_name[::-1], [*by_name, elsewhere], labels | {"annotations": found}):
        again = api.evaluate(put(tmp_path / "again.json", json.dumps(form)), folder)
        assert (again.map, again.recall) == pytest.approx((result.map, result.recall))
    assert api.evaluate(put(tmp_path / "none.json", "[]"), folder).map == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"category_id": 0}, "category_id 0 is none of the dataset's"),
        ({"image_id": 1}, "names no image of the val split"),
        ({"bbox": [1, 2, 3]}, "four numbers"),
        ({"bbox": [9, 9, -3, 3]}, "out of range"),
        ({"score": 87}, "out of range"),
        ({"score": None}, "must be a list of"),
    ],
    ids=str,
)
def test_faulty_detections_are_refused_with_the_cause(change, message, coco, tmp_path):
    folder, _, found = coco
    with pytest.raises(UserError, match=f"found.json: .*{message}"):
        api.evaluate(put(tmp_path / "found.json", json.dumps([found[0] | change])), folder)


def test_ids_are_not_guessed(coco, faces, tmp_path):
    folder, _, found = coco
    with pytest.raises(UserError, match="give each detection a file_name and a category"):
        api.evaluate(path := put(tmp_path / "found.json", json.dumps(found)), faces)
    with pytest.raises(UserError, match="several images have the id"):
        api.evaluate(path, folder, split="all")


# In a 64x64 input: a dog, a near copy of it, and a cat.
CENTRED = np.array([[16, 32, 16, 8], [16.2, 32, 16, 8], [48, 28, 8, 16], *[[0] * 4] * 7])
SCORES = np.array([[0, 0.9], [0, 0.8], [0.6, 0], *[[0, 0]] * 7])
LAYOUTS = {
    "v8": (np.c_[CENTRED, SCORES].T, {}),
    "dynamic": (np.c_[CENTRED, SCORES].T, {"size": ("height", "width"), "imgsz": [64, 64]}),
    "v5": (np.c_[CENTRED, np.full(10, 0.9), SCORES / 0.9], {"task": None}),
    "26": ([[44, 20, 52, 36, 0.6, 0], [8, 28, 24, 36, 0.9, 1], *[[0] * 6] * 4], {"end2end": True}),
}


@pytest.mark.quick
@pytest.mark.parametrize("family", LAYOUTS)
def test_an_ultralytics_export_is_known_by_its_output(family, tmp_path):
    output, metadata = LAYOUTS[family]
    detector = Detector.load(write_yolo(tmp_path / "best.onnx", output, ["cat", "dog"], **metadata))
    boxes, scores, labels = detector(np.zeros((128, 256, 3), np.uint8))  # 16 rows of grey above it
    assert labels.tolist() == [1, 0] and scores == pytest.approx([0.9, 0.6])
    np.testing.assert_allclose(boxes, [[32, 48, 96, 80], [176, 16, 208, 80]], atol=1e-3)


def test_an_ultralytics_export_gets_its_own_kind_of_input(tmp_path, monkeypatch):
    detector = Detector.load(write_yolo(tmp_path / "best.onnx", LAYOUTS["v8"][0], ["cat", "dog"]))
    seen, run = [], detector.runtime.session.run
    monkeypatch.setattr(detector.runtime.session, "run", lambda *a: seen.extend(run(*a)) or seen)
    detector(np.full((128, 256, 3), (255, 51, 0), np.uint8))
    wanted = np.full((3, 64, 64), 114 / 255)
    wanted[:, 16:48] = np.reshape([1, 0.2, 0], (3, 1, 1))
    np.testing.assert_allclose(seen[1][0], wanted, atol=1e-6)


def test_an_ultralytics_export_is_scored_by_its_class_names_and_timed(coco, tmp_path):
    folder, labels, _ = coco
    first = labels["annotations"][0]
    x, y, width, height = np.multiply(first["bbox"], 64 / 200)
    names = ["bird", "Dog", "Cat"]
    row = [x, y + 6, x + width, y + height + 6, 0.9, 1 if first["category_id"] == 11 else 2]
    path = write_yolo(tmp_path / "best.onnx", [row, [1, 1, 9, 20, 0.9, 0]], names)
    result = api.evaluate(path, folder, predictions=tmp_path / "found.json")
    found = json.loads((tmp_path / "found.json").read_text())
    assert {own["category_id"] for own in found} == {first["category_id"]} and len(found) == 5
    assert found[0]["bbox"] == pytest.approx(first["bbox"], abs=0.01)
    assert result.threshold == 0.25 and result.recall > 0
    speed = api.bench(path)
    assert speed.target == "onnx-cpu" and 0 < speed.latency_ms < speed.end_to_end_ms


@pytest.mark.parametrize(
    ("names", "metadata", "message"),
    [
        (None, {}, "neither nas-mask nor Ultralytics"),
        (["a", "b"], {"task": "pose"}, "a model for 'pose'"),
        (["a", "b", "c"], {}, "fits no YOLO with 3 classes"),
    ],
)
def test_another_onnx_file_is_refused(names, metadata, message, tmp_path):
    with pytest.raises(UserError, match=message):
        Detector.load(write_yolo(tmp_path / "other.onnx", LAYOUTS["v8"][0], names, **metadata))
