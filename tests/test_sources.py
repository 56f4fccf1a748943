"""Several datasets as one."""

import json
import shutil

import numpy as np
import pytest
from helpers import photo, put, write_yaml
from layouts import BOXES, xml

from nas_mask import api
from nas_mask.api.arguments import data_source
from nas_mask.base.errors import UserError
from nas_mask.data.dataset import Dataset

SOURCES = ["sets/pets", {"path": "sets/more.zip", "rename": {"0": "cat", "1": "bird"}}]


@pytest.fixture
def joined(tmp_path):
    """VOC with splits, and a zip of YOLO without, which has flipped copies of all the first."""
    for number in range(12):
        split = ("train", "train", "val", "test")[number % 4]
        put(tmp_path / f"sets/pets/{split}/{number}.jpg", photo(number))
        put(tmp_path / f"sets/pets/{split}/{number}.xml", xml(BOXES))
    for number in range(50):
        put(tmp_path / f"more/{number}.png", photo(number, 120, 120)[:, ::-1])
        put(tmp_path / f"more/{number}.txt", "0 .5 .5 .5 .5\n1 .25 .25 .5 .5")
    shutil.make_archive(tmp_path / "sets/more", "zip", tmp_path / "more")
    return write_yaml(tmp_path / "both.yaml", {"data": SOURCES})


@pytest.mark.quick
def test_each_source_keeps_its_boxes_and_says_which_classes_it_labels(joined):
    dataset = data_source(joined).prepare()
    assert dataset.classes == ("cat", "hünd", "bird")
    for file, labels, first, labelled in [
        ("pets/val/2.jpg", [0, 1], [20, 16, 60, 80], [True, True, False]),
        ("more/7.png", [0, 2], [30, 30, 90, 90], [True, False, True]),
    ]:
        truth = dataset.truth(image := dataset.files.index(file))
        assert (truth.labels.tolist(), truth.boxes[0].tolist()) == (labels, first)
        assert dataset.labelled(image).tolist() == labelled
        assert dataset.subset(np.array([image])).labelled(0).tolist() == labelled
        api.load_image(dataset.path(image), dataset.digests[image])
    assert [source.classes for source in api.data(joined).sources] == [
        ("cat", "hünd"),
        ("cat", "bird"),
    ]


@pytest.mark.parametrize("lacking", [[], ["test"], ["val"], ["val", "test"]])
def test_copies_never_straddle_splits_and_no_source_is_dropped(joined, lacking):
    for split in lacking:
        shutil.rmtree(joined.parent / "sets/pets" / split)
    for seed in range(5):
        dataset = data_source(joined).replace(split_seed=seed).prepare()
        splits = [
            dataset.splits[name] for name in ("train", "val", "test") if name in dataset.splits
        ]
        photos = [{dataset.path(image).stem for image in images} for images in splits]
        assert sum(map(len, photos)) == len(set.union(*photos)) == 50
        assert all(1 in dataset.sources[images] for images in splits)
        assert len(splits) == (2 if "test" in lacking else 3)


def test_a_copy_in_one_sources_val_and_anothers_test_is_scored_once(tmp_path):
    for source, split, number in [
        ("a", "train", 0),
        ("a", "val", 1),
        ("a", "val", 2),
        ("b", "train", 3),
        ("b", "val", 4),
        ("b", "test", 2),
    ]:
        put(tmp_path / f"{source}/{split}/{number}.jpg", photo(number))
        put(tmp_path / f"{source}/{split}/{number}.xml", xml())
    dataset = data_source(write_yaml(tmp_path / "e.yaml", {"data": ["a", "b"]})).prepare()
    assert [dataset.files[image] for image in dataset.splits["val"]] == [
        "a/val/1.jpg",
        "b/val/4.jpg",
    ]


def test_a_class_left_out_of_one_source_is_unlabelled_there(joined):
    sources = [{"path": "sets/pets", "leave_out": "cat"}, SOURCES[1]]
    write_yaml(joined, {"data": {"sources": sources, "rename": {"bird": "hünd"}}})
    dataset = data_source(joined).read()
    assert dataset.classes == ("hünd", "cat")
    assert dataset.source_classes.tolist() == [[True, False], [True, True]]


def test_sources_may_move_together_or_apart(joined, tmp_path):
    source = data_source(joined)
    source.prepare().save(tmp_path / "stored.npz")
    stored = Dataset.load(tmp_path / "stored.npz")

    def check(data):
        now = source.moved(data_source(data)).prepare()
        assert not stored.differences(now)
        here = stored.moved_to(now)
        assert all(here.path(image).exists() for image in range(len(here.files)))

    check(shutil.move(tmp_path / "sets", tmp_path / "elsewhere"))
    shutil.move(tmp_path / "elsewhere/pets", tmp_path / "renamed")
    check(write_yaml(tmp_path / "new.yaml", {"data": ["renamed", "elsewhere/more.zip"]}))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([], "names no dataset"),
        (["sets/pets", "gone"], "gone: no such file"),
        ([{"path": "sets/pets", "split_seed": 1}], "belong beside"),
        ([{"path": "sets/pets", "rename": {"dog": "cat"}}], "pets: unknown class 'dog'"),
    ],
)
def test_mistakes_in_the_list(joined, data, cause):
    with pytest.raises(UserError, match=cause):
        api.data(put(joined, json.dumps({"data": data})))
