"""Datasets as people really have them. Each test writes its own fixture."""

import json
import os
import struct
import time
import zlib

import pytest
from helpers import SHARED, how_many, needs_shared, photo, put
from layouts import (
    BOXES,
    EXPECTED,
    LAYOUTS,
    NAMES,
    ROWS,
    coco,
    coco_json,
    contents,
    darknet,
    each_image,
    kinds,
    roboflow,
    voc,
    xml,
    yolo,
)

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.data import index
from nas_mask.data.dataset import CROWD, DIFFICULT
from nas_mask.data.index import read_dataset


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_boxes(layout, tmp_path):
    root = LAYOUTS[layout](tmp_path / "set")
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    assert contents(root) == EXPECTED
    assert read_dataset(root).classes == tuple(NAMES)
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before


@pytest.mark.parametrize("layout", LAYOUTS)
def test_text_as_windows_saves_it(layout, tmp_path):
    root = LAYOUTS[layout](tmp_path / "set")
    for path in root.rglob("*.*"):
        if path.suffix.lower() != ".jpg":
            put(path, "\ufeff" + "  \r\n\r\n".join(path.read_text().splitlines()))
    put(root / "__MACOSX/images/._a.jpg", "junk")
    assert contents(root) == EXPECTED


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        (yolo, "data.yaml"),
        (darknet, "obj.names"),
        (voc, "Annotations/d.xml"),
        (coco, "annotations/my_val.json"),
    ],
)
def test_text_that_is_not_utf8_is_refused_by_name(layout, name, tmp_path):
    path = layout(tmp_path) / name
    put(path, path.read_text().encode("latin-1"))
    with pytest.raises(UserError, match=f"{name}.*UTF-8"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "GBK", "GB18030", "EUC-JP", "UTF-16"])
def test_xml_may_declare_its_encoding(encoding, tmp_path):
    declared = f'<?xml version="1.0" encoding="{encoding}"?>' + xml()
    put(voc(tmp_path) / "Annotations/d.xml", declared.encode(encoding))
    assert contents(tmp_path) == EXPECTED


def test_rerooting_is_reported_and_independent_of_the_working_directory(tmp_path, monkeypatch):
    roboflow(tmp_path / "a" / "set")
    monkeypatch.chdir(roboflow(tmp_path / "elsewhere") / "train")
    assert kinds("../../a/set/data.yaml") == ["re-rooted path"] * 2
    assert read_dataset("../../a/set/data.yaml").root == tmp_path / "a" / "set"


def test_a_descriptor_may_lie_beside_its_data(tmp_path):
    (yolo(tmp_path) / "data.yaml").unlink()
    text = "train: D:/x/images/train\nval: ../images/val\nnames: [cat, hünd]"
    assert contents(put(tmp_path / "config" / "data.yaml", text)) == EXPECTED


def test_two_equally_good_places_are_both_named(tmp_path):
    roboflow(tmp_path)
    with pytest.raises(UserError, match=f"{tmp_path}/train/images or {tmp_path}/set/train/images"):
        read_dataset(roboflow(tmp_path / "set"))


def test_only_what_is_declared_is_read(tmp_path):
    yolo(tmp_path)
    for _, stem, image in each_image():
        for folder in ("images", "all"):
            put(tmp_path / folder / f"{stem}.jpg", image)
        put(tmp_path / "labels" / f"{stem}.txt", "0 .5 .5 .1 .1")
        put(tmp_path / "all" / f"{stem}.xml", xml([]))
    assert contents(tmp_path) == EXPECTED


def test_an_empty_list_is_a_missing_split_and_trainval_is_not_one(tmp_path):
    put(voc(tmp_path) / "ImageSets/Main/val.txt", "\n")
    put(tmp_path / "ImageSets/Main/trainval.txt", "a 1.x\ntest_b\nü\nd")
    put(tmp_path / "ImageSets/Main/cat_train.txt", "d  1")
    assert contents(tmp_path) == {"train": EXPECTED["train"]}


def test_several_voc_years_with_the_same_stems(tmp_path):
    voc(tmp_path / "VOC2007")
    voc(tmp_path / "VOC2012")
    put(tmp_path / "VOC2012/Annotations/d.xml", xml(BOXES[:1]))
    dataset = read_dataset(tmp_path)
    assert len(dataset.splits["train"]) == 6
    assert [len(dataset.truth(image).labels) for image in dataset.splits["val"]] == [2, 1]


def test_voc_quirks(tmp_path):
    head = "<filename>other.png</filename><owner><name>me</name></owner>"
    part = xml([("paw", (1, 1, 5, 5))]).split("</size>")[1].removesuffix("</annotation>")
    inside = part.replace("object>", "part>") + "<difficult>1</difficult>"
    put(tmp_path / "a.xml", xml([("cat", (-1, 2.5, 60, 80))], (0, 0), head, inside))
    put(tmp_path / "a.jpg", photo(0))
    assert contents(tmp_path) == {"all": {"a": [("cat", (0, 2.5, 60, 80))]}}
    assert read_dataset(tmp_path).standing.tolist() == [DIFFICULT]


def test_class_names_that_look_alike(tmp_path):
    boxes = [("Cat", BOXES[0][1]), ("hu\u0308nd", BOXES[1][1])]
    put(voc(tmp_path) / "Annotations/d.xml", xml(boxes))
    assert sorted(read_dataset(tmp_path).classes) == ["Cat", *NAMES]
    assert kinds(tmp_path) == ["similar class names"]


def test_an_empty_coco_file_is_no_missing_split(tmp_path):
    put(coco(tmp_path) / "annotations/my_val.json", "")
    with pytest.raises(UserError, match=r"my_val\.json: is not valid JSON"):
        read_dataset(tmp_path)


def test_coco_crowds(tmp_path):
    content = coco_json(["a"], {"cat": 1, "hünd": 2})
    content["annotations"][1]["iscrowd"] = 1
    put(tmp_path / "images/a.jpg", photo(0))
    path = put(tmp_path / "annotations/instances.json", json.dumps(content))
    assert read_dataset(path).standing.tolist() == [0, CROWD]


def test_yolo_polygons_and_unnamed_classes(tmp_path):
    put(tmp_path / "images/a.jpg", photo(0, 100, 100))
    put(tmp_path / "labels/a.txt", "0 .5 .5 .2 .2\n1 .1 .1 .3 .1 .3 .4")
    assert contents(tmp_path)["all"]["a"] == [("0", (40, 40, 60, 60)), ("1", (10, 10, 30, 40))]


def test_class_names_that_yaml_would_convert_stay_text(tmp_path):
    put(yolo(tmp_path) / "data.yaml", "Train: images/train\nnames: [no, 007]")
    assert read_dataset(tmp_path).classes == ("no", "007")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("0 40 48 40 64", "not normalised"),
        ("2 .5 .5 .1 .1", "line 1: class 2 is not one of 0 to 1"),
        ("0 0,5 0,5 0,1 0,1", "line 1: expected numbers"),
        ("\n0 .5 .5 .1 .1 45", "line 2: 6 values"),
    ],
)
def test_bad_yolo_rows(rows, cause, tmp_path):
    put(yolo(tmp_path) / "labels/val/d.txt", rows)
    with pytest.raises(UserError, match=rf"d\.txt.*{cause}"):
        read_dataset(tmp_path)


def test_one_bad_box_does_not_cost_the_image(tmp_path):
    bad = "0 .5 .5 0 0\n0 .95 .5 .2 .2\n0 nan .5 .1 .1\n0 80 80 9 9"
    put(yolo(tmp_path) / "labels/val/d.txt", ROWS * 56 + bad)
    assert contents(tmp_path)["val"]["d"] == [*BOXES, ("cat", (170, 64, 200, 96))]
    assert kinds(tmp_path) == ["box clipped", *["box dropped"] * 3, "repeated box"]


@pytest.mark.parametrize(
    ("layout", "label", "kept"), [(yolo, "labels/train/%s.txt", 2), (voc, "Annotations/%s.xml", 1)]
)
def test_unpaired_and_truncated_files_are_named(layout, label, kept, tmp_path):
    (layout(tmp_path) / (label % "ü")).rename(tmp_path / (label % "ghost"))
    cut = next(tmp_path.rglob("test_b.jpg"))
    put(cut, cut.read_bytes()[:1500])
    dataset = read_dataset(tmp_path)
    assert len(dataset.splits["train"]) == kept
    assert {(problem.kind, problem.file.split("/")[-1][:-4]) for problem in dataset.problems} == {
        ("image without label", "ü"),
        ("label without image", "ghost"),
        ("damaged image", "test_b"),
    }


def test_two_formats_need_a_choice(tmp_path):
    put(voc(tmp_path) / "labels/d.txt", ROWS)
    with pytest.raises(UserError, match=r"--labels voc .* or --labels yolo"):
        read_dataset(tmp_path)
    assert contents(tmp_path, "voc") == EXPECTED


def test_two_descriptors_must_agree(tmp_path):
    text = (yolo(tmp_path) / "data.yaml").read_text()
    put(tmp_path / "copy.yaml", text)
    assert contents(tmp_path) == EXPECTED
    put(tmp_path / "copy.yaml", text.replace("cat", "dog"))
    with pytest.raises(UserError, match=r"copy\.yaml.*data\.yaml"):
        read_dataset(tmp_path)


def test_the_index_is_recalled_until_a_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_SETTLING_SECONDS", 0)
    root = yolo(tmp_path / "set")
    time.sleep(0.05)
    first = read_dataset(root)
    with monkeypatch.context() as unreadable:
        unreadable.delattr(index, "read_labels")
        assert read_dataset(root).fingerprint == first.fingerprint
    label = root / "labels/val/d.txt"
    before = label.stat()
    put(label, ROWS.replace("0.7", "0.6"))
    os.utime(label, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert first.differences(read_dataset(root)) == [
        "the data changed: images/val/d.jpg or its labels were edited"
    ]


def huge_png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT")


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("layout", "name", "content", "cause"),
    [
        (voc, "Annotations/d.xml", '<!DOCTYPE a [<!ENTITY e "x">]>' + xml(), "entities"),
        (yolo, "data.yaml", ALIASES + "names: *a12", "expands to more than"),
        (yolo, "data.yaml", "names: " + "[" * 5000, "nested more than"),
        (yolo, "images/val/d.jpg", huge_png(), "more pixels than the limit"),
        (yolo, "labels/val/d.txt", ROWS * 5001, "more than 10,000 boxes"),
        (coco, "annotations/my_val.json", '{"images": ' + "[" * 100000, "nested too deeply"),
    ],
    ids=["entities", "aliases", "yaml depth", "pixels", "boxes", "json depth"],
)
def test_input_past_a_limit_is_refused(layout, name, content, cause, tmp_path):
    put(layout(tmp_path) / name, content)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read_dataset(tmp_path)


@needs_shared
@pytest.mark.parametrize(
    ("name", "images", "boxes"),
    [
        ("masks-voc", [559, 141], 3379),
        ("masks-coco", [677, 171], 4021),
        ("roboflow-yolo", [105, 29, 15], 953),
        ("bccd", [205, 87, 72], 4886),
    ],
)
def test_real_datasets_are_counted_and_searched(name, images, boxes, tiny_space, tmp_path):
    splits = api.data(SHARED / name).splits.values()
    assert [split.images for split in splits] == images
    assert sum(sum(split.boxes.values()) for split in splits) == boxes
    if how_many(name == "roboflow-yolo", True):
        assert api.search(SHARED / name, tmp_path, space=tiny_space, trials=1, trial_steps=5)
