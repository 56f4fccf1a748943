import re

import cv2
import numpy as np
import pytest
from helpers import names, photo, put

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.data.anchors import fit_anchors, mean_iou
from nas_mask.data.images import load_image
from nas_mask.data.shape import InputShape
from nas_mask.data.source import DataSource
from nas_mask.data.visibility import check_visible


def add(root, name, image, label=0):
    put(root / name, image)
    put((root / name).with_suffix(".txt"), f"{label} .5 .5 .2 .2")


@pytest.fixture
def unsplit(tmp_path):
    for number in range(60):
        add(tmp_path, f"clip{number // 3}_{number}.jpg", photo(number), label=int(number % 10 == 0))
    return tmp_path


@pytest.mark.parametrize("seed", range(4))
def test_made_splits_keep_copies_together(seed, unsplit):
    copies = []
    for number in range(1, 9):
        original = f"clip{number // 3}_{number}.jpg"
        add(unsplit, f"bytes{number}.jpg", (unsplit / original).read_bytes())
        add(unsplit, f"png{number}.png", load_image(unsplit / original))
        rough = cv2.imencode(".jpg", photo(number)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 50])[1]
        add(unsplit, f"rough{number}.jpg", rough.tobytes())
        twins = [f"t{number}_jpg.rf.{tag}.jpg" for tag in "ab"]
        for place, twin in enumerate(twins):
            add(unsplit, twin, photo(100 * number + place))
        copies += [
            {original, f"bytes{number}.jpg", f"png{number}.png", f"rough{number}.jpg"},
            set(twins),
        ]
    dataset = DataSource(path=str(unsplit), split_seed=seed).prepare()
    parts = [names(dataset, split) for split in ("train", "val", "test")]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 100
    assert all(any(group <= part for part in parts) for group in copies)
    assert (
        dataset.fingerprint == DataSource(path=str(unsplit), split_seed=seed).prepare().fingerprint
    )


def test_frames_of_one_video_stay_together(unsplit):
    dataset = DataSource(path=str(unsplit), video_pattern=r"(clip\d+)_").prepare()
    clips = [{n.split("_")[0] for n in names(dataset, split)} for split in ("train", "val", "test")]
    assert sum(map(len, clips)) == 20


def test_a_copy_across_the_users_splits_is_left_out_of_training(tmp_path):
    for number in range(8):
        add(tmp_path, f"train/{number}.jpg", photo(number))
    add(tmp_path, "val/again.png", photo(3))
    summary = api.data(tmp_path)
    assert (summary.splits["train"].images, summary.used["train"].images) == (8, 7)
    assert [p.file for p in summary.problems if p.kind == "duplicate"] == ["train/3.jpg"]
    dataset = DataSource(path=str(tmp_path)).prepare()
    assert names(dataset, "fit") | names(dataset, "selection") == names(dataset, "train")
    assert not names(dataset, "fit") & names(dataset, "selection")


def test_with_a_test_split_val_steers_the_search(dataset):
    assert names(dataset, "selection") == names(dataset, "val")
    assert names(dataset, "fit") == names(dataset, "train")


def test_scarce_classes_are_reported(unsplit):
    assert any(
        re.search("'1' has . boxes in the val", p.problem) for p in api.data(unsplit).problems
    )


def test_classes_are_renamed_merged_and_left_out(faces, dataset):
    mask, _, incorrect = dataset.class_counts(dataset.splits["train"])
    rename = {"mask": "covered", "mask_incorrect": "covered"}
    changed = DataSource(path=str(faces), rename=rename, leave_out="no_mask").read()
    assert changed.classes == ("covered",)
    assert changed.class_counts(changed.splits["train"]).tolist() == [mask + incorrect]
    with pytest.raises(UserError, match="did you mean 'no_mask'"):
        DataSource(path=str(faces), leave_out="nomsk").read()


@pytest.mark.parametrize("method", ["kmeans", "kmeans++"])
def test_anchors_find_planted_clusters(method):
    planted = np.array([(10, 14), (40, 30), (120, 200)])
    shapes = np.repeat(planted, 100, axis=0) * np.random.default_rng(0).uniform(
        0.95, 1.05, (300, 2)
    )
    anchors = fit_anchors(shapes, 3, method)
    np.testing.assert_allclose(anchors, planted, rtol=0.02)
    assert mean_iou(shapes, anchors) > 0.9


def test_the_contact_sheet_is_written_outside_the_dataset(faces, tmp_path):
    api.data(faces, size=128, sheet=tmp_path / "sheet.png")
    assert load_image(tmp_path / "sheet.png").std() > 20
    with pytest.raises(UserError, match="inside the dataset"):
        api.data(faces, sheet=faces / "sheet.png")
    with pytest.raises(UserError, match="would be replaced"):
        api.data(faces, sheet=put(tmp_path / "mine.jpg", "a photo"))
    assert (tmp_path / "mine.jpg").read_text() == "a photo"


def test_boxes_too_small_for_the_input_are_reported_and_refused(tmp_path):
    for number in range(4):
        put(tmp_path / f"{number}.jpg", photo(number, 1920, 1080))
        put(tmp_path / f"{number}.txt", f"0 .5 .5 {10 / 1920} {10 / 1080}")
    [tiny] = [p.problem for p in api.data(tmp_path).problems if p.kind == "tiny boxes"]
    assert "4 of 4 boxes" in tiny
    enough = InputShape.parse(re.search(r"size of (\d+)", tiny)[1])
    assert "tiny boxes" not in [p.kind for p in api.data(tmp_path, size=enough.width).problems]
    dataset = DataSource(path=str(tmp_path)).read()
    check_visible(dataset, "all", enough)
    with pytest.raises(UserError, match=f"nothing to learn.*size of {enough}"):
        check_visible(dataset, "all", InputShape(320, 320))
