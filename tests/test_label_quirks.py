"""YOLO, COCO and VOC files that are easily misread."""

import json
import shutil
from urllib.parse import quote

import cv2
import numpy as np
import pytest
from helpers import photo, put
from layouts import (
    BOXES,
    EXPECTED,
    ROWS,
    SPLITS,
    bare_yolo,
    coco,
    coco_json,
    contents,
    darknet,
    each_image,
    kinds,
    voc,
    xml,
    yolo,
)

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.data.index import read_dataset
from nas_mask.data.readers.coco import coco_ids
from nas_mask.data.readers.yolo_rows import guess_keypoint_values

IDS = {"cat": 1, "hünd": 2}


def pose(random, box, count, depth):
    points = box[:2] + random.uniform(-0.5, 0.5, (count, 2)) * box[2:]
    flags = random.integers(0, 3, (count, 1))
    return [*box, *(np.hstack([points, flags]) * (flags > 0))[:, :depth].ravel()]


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("shape", [[1, 2], [2, 2], [2, 3], [3, 2], [4, 3], [17, 2], [17, 3]])
def test_pose_rows_give_their_box(shape, declared, tmp_path):
    random = np.random.default_rng(0)
    yolo(tmp_path, more=f"kpt_shape: {shape}\n" * declared)
    for split, stem, _ in each_image():
        rows = [[r[0], *pose(random, r[1:], *shape)] for r in np.loadtxt(ROWS.splitlines())]
        np.savetxt(tmp_path / "labels" / split / f"{stem}.txt", rows, "%g")
    assert contents(tmp_path) == EXPECTED
    assert kinds(tmp_path) == ([] if declared else ["pose labels"])


@pytest.mark.quick
def test_poses_and_polygons_of_one_length_are_told_apart():
    random = np.random.default_rng(0)
    for _ in range(300):
        count, size, spread = random.integers(4, 12), random.uniform(0.03, 0.4), random.random()
        poses, polygons = [], []
        for _ in range(20):
            sides = size * random.uniform(0.6, 1.4, 2)
            box = np.array([*(0.5 + spread * random.uniform(-0.5, 0.5, 2) * (1 - sides)), *sides])
            poses.append(pose(random, box, count, 2))
            angles = (
                2
                * np.pi
                * (random.random() + (np.arange(count) + random.random(count) / 2) / count)
            )
            polygons.append((box[:2] + np.c_[np.cos(angles), np.sin(angles)] * sides / 2).ravel())
        assert guess_keypoint_values(poses) == 2 * count
        assert guess_keypoint_values(polygons) == 0


def test_rows_may_end_in_a_confidence(tmp_path):
    put(yolo(tmp_path) / "labels/val/d.txt", "0 .2 .3 .2 .4 .91\n1 .5 .25 .9 .25 .7 .75 .5\n")
    assert contents(tmp_path) == EXPECTED and kinds(tmp_path) == ["confidence ignored"]


def test_a_yaml_may_give_only_names_or_list_its_images(tmp_path):
    put(yolo(tmp_path) / "data.yaml", "nc: 2\nnames: [cat, hünd]")
    assert contents(tmp_path) == contents(tmp_path / "data.yaml") == EXPECTED
    lists = {split: [f"images/{split}/{s}.jpg" for s in stems] for split, stems in SPLITS.items()}
    put(tmp_path / "data.yaml", json.dumps(lists | {"names": ["cat", "hünd"]}))
    assert contents(tmp_path) == EXPECTED


def test_each_folder_may_number_its_classes_its_own_way(tmp_path):
    put(bare_yolo(tmp_path) / "labels/val/classes.txt", "hünd\nbird\ncat")
    put(tmp_path / "labels/val/d.txt", "2 0.2 0.3 0.2 0.4\n0 0.7 0.5 0.4 0.5\n")
    assert contents(tmp_path) == EXPECTED
    assert read_dataset(tmp_path).classes == ("cat", "hünd", "bird")


@pytest.mark.parametrize("name", [quote, lambda stem: f"0a1b2c3d-{stem.replace(' ', '_')}"])
def test_label_studios_yolo_export(name, tmp_path):
    for _, stem, image in each_image():
        put(tmp_path / f"images/{stem}.jpg", image)
        put(tmp_path / f"labels/{name(stem)}.txt", ROWS)
    put(tmp_path / "classes.txt", "cat\nhünd\n")
    put(tmp_path / "notes.json", '{"categories": [{"id": 0, "name": "cat"}], "info": {}}')
    assert contents(tmp_path) == {"all": EXPECTED["train"] | EXPECTED["val"]}


def test_darknets_lists_may_lie_in_a_sibling_folder_if_only_one_fits(tmp_path):
    darknet(tmp_path)
    for folder, pattern in (("cfg", "obj.data"), ("lists", "list_*"), ("names", "*.names")):
        (tmp_path / folder).mkdir()
        for path in tmp_path.glob(pattern):
            shutil.move(path, tmp_path / folder)
    assert contents(tmp_path) == contents(tmp_path / "cfg/obj.data") == EXPECTED
    shutil.copytree(tmp_path / "lists", tmp_path / "older")
    with pytest.raises(UserError, match=r"lists/list_t\.txt or .*older/list_t\.txt"):
        read_dataset(tmp_path / "cfg/obj.data")


@pytest.mark.parametrize("stale", ["labels/train/bare.txt", "runs/predict/labels/bare.txt"])
def test_a_background_takes_no_label_from_elsewhere(stale, tmp_path):
    put(yolo(tmp_path) / "images/val/bare.jpg", photo(1))
    put(tmp_path / stale, ROWS)
    put(tmp_path / "runs/predict/labels/d.txt", "0 .5 .5 .1 .1")
    assert contents(tmp_path)["val"] == {"bare": [], "d": BOXES}


def test_coco_labels_of_a_lost_image_do_not_go_to_its_namesake(tmp_path):
    put(coco(tmp_path, beside=True) / "train2017/d.jpg", photo(7))
    put(tmp_path / "val2017/_annotations.coco.json", json.dumps(coco_json(["d", "ü"], IDS)))
    assert contents(tmp_path) == EXPECTED and kinds(tmp_path) == ["label of another split"]


def test_coco_files_for_other_tasks_are_passed_over_unless_alone(tmp_path):
    folder = coco(tmp_path) / "annotations"
    for split, stems in SPLITS.items():
        content = coco_json(stems, IDS)
        put(folder / f"person_keypoints_{split}.json", json.dumps(content))
        content["annotations"] = [{"image_id": 0, "category_id": 1}]
        put(folder / f"labels_{split}.json", json.dumps(content))
        content["annotations"] = [{"image_id": 0, "caption": "A cat."}]
        put(folder / f"words_{split}.json", json.dumps(content | {"categories": []}))
    assert contents(tmp_path) == EXPECTED
    for path in [*folder.glob("my_*"), *folder.glob("words_*")]:
        path.unlink()
    assert contents(tmp_path) == EXPECTED


def test_a_default_subset_is_trained_on(tmp_path):
    for subset, stems in (("default", ["a", "b"]), ("Validation", ["a"])):
        for stem in stems:
            put(tmp_path / f"coco/images/{subset}/{stem}.jpg", photo(len(subset)))
        path = tmp_path / f"coco/annotations/instances_{subset}.json"
        put(path, json.dumps(coco_json(stems, IDS)))
    dataset = read_dataset(tmp_path / "coco")
    folders = {s: {dataset.path(i).parent.name for i in own} for s, own in dataset.splits.items()}
    assert folders == {"train": {"default"}, "val": {"Validation"}}
    lists = voc(tmp_path / "voc") / "ImageSets/Main"
    (lists / "train.txt").rename(lists / "default.txt")
    assert contents(tmp_path / "voc") == EXPECTED


def test_coco_names_may_be_escaped_and_ids_are_kept(tmp_path):
    content = coco_json([quote(f"x/{stem}") for stem in SPLITS["train"]], IDS)
    put(coco(tmp_path) / "annotations/my_train.json", json.dumps(content))
    assert contents(tmp_path) == EXPECTED
    dataset = read_dataset(tmp_path)
    assert coco_ids(dataset, dataset.splits["train"]) == ([0, 7, 14], IDS)
    assert coco_ids(dataset, dataset.splits["val"]) == ([0], {"hünd": 1, "cat": 2})
    assert coco_ids(read_dataset(yolo(tmp_path / "other")), np.arange(2)) is None


def test_an_image_listed_twice_is_read_once_or_not_at_all(tmp_path):
    content = coco_json(["a", "b", "a", "b"], IDS)
    content["annotations"][-1]["bbox"][0] += 5
    put(tmp_path / "labels.json", json.dumps(content))
    for number, stem in enumerate("ab"):
        put(tmp_path / f"{stem}.jpg", photo(number))
    assert contents(tmp_path) == {"all": {"a": BOXES}}
    assert kinds(tmp_path) == ["image listed twice"] * 2


def test_repeated_boxes_and_a_size_of_zero_are_mended_and_reported(tmp_path):
    put(voc(tmp_path) / "Annotations/d.xml", xml(BOXES * 2, (0, 0)))
    put(tmp_path / "walk.MOV", "a video")
    assert contents(tmp_path) == EXPECTED
    assert kinds(tmp_path) == ["repeated box", "size differs", "video not read"]


def test_only_a_roboflow_namesake_that_looks_like_a_twin_leaves_training(tmp_path):
    def scene(seed):
        return cv2.resize(photo(seed, 9, 9) ^ np.roll(photo(seed + 50, 9, 9), 4, 0), (200, 200))

    turn = cv2.getRotationMatrix2D((100, 100), 10, 1.1)
    images = {
        "valid/images_jpg.rf.0": scene(0),
        "train/images_jpg.rf.twin": cv2.warpAffine(scene(0)[:, ::-1], turn, (200, 200)) // 2,
        **{f"train/images_jpg.rf.{number}": scene(number) for number in range(1, 6)},
    }
    for name, image in images.items():
        put(tmp_path / f"{name}.jpg", image)
        put(tmp_path / f"{name}.txt", ROWS)
    summary = api.data(tmp_path)
    assert summary.used["train"].images == 5
    dropped = [problem.file for problem in summary.problems if problem.kind == "duplicate"]
    assert dropped == ["train/images_jpg.rf.twin.jpg"]
