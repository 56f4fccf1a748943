"""What labelling tools export, with their quirks, and zips of it."""

import json
import re
import shutil
import zipfile
from urllib.parse import quote

import cv2
import numpy as np
import pytest
from helpers import how_many, photo, put
from layouts import BOXES, EXPECTED, HEIGHT, LAYOUTS, WIDTH, contents, each_image, kinds, xml, yolo

from nas_mask.base.errors import UserError
from nas_mask.data import archives
from nas_mask.data.index import read_dataset


def cvat_image(name, shapes, more=""):
    return f'<image id="0" name="{name}" {more} width="{WIDTH}" height="{HEIGHT}">{shapes}</image>'


def cvat_box(name, corners, more=""):
    return '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}" {}/>'.format(name, *corners, more)


def cvat_file(inside):
    return f"<annotations><version>1.1</version><meta/>{inside}</annotations>"


def cvat(root):
    images = ""
    for split, stem, image in each_image():
        subset = {"train": "Train", "val": "Validation"}[split]
        put(root / "images" / subset / f"{stem}.jpg", image)
        shapes = "".join(cvat_box(*box) for box in BOXES)
        images += cvat_image(f"{stem}.jpg", shapes + '<tag label="day"/>', f'subset="{subset}"')
    put(root / "annotations.xml", cvat_file(images))


def labelme_file(shapes, image="a.jpg"):
    keys = ("label", "shape_type", "points", "group_id")
    shapes = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    return json.dumps({"shapes": shapes, "imagePath": image, "imageData": None})


def labelme(root):
    shapes = [(name, "rectangle", [[c, b], [a, d]]) for name, (a, b, c, d) in BOXES]
    for split, stem, image in each_image():
        put(root / split / f"{stem}.jpg", image)
        saved = "renamed" if stem == "d" else stem
        put(root / split / f"{saved}.json", labelme_file(shapes, f"..\\{split}\\{stem}.jpg"))


def region(name, corners, **more):
    x, y, right, bottom = np.divide(corners, (WIDTH, HEIGHT) * 2) * 100
    sides = {"original_width": WIDTH, "original_height": HEIGHT}
    value = {"x": x, "y": y, "width": right - x, "height": bottom - y, "rectanglelabels": [name]}
    return value | sides | more


def annotation(*regions, **more):
    return {"result": [{"from_name": "label", "value": value} for value in regions]} | more


def label_studio(root, minimal=False):
    tasks, regions = [], [region(*box) for box in BOXES]
    for number, (split, stem, image) in enumerate(each_image()):
        put(root / split / f"{stem}.jpg", image)
        link = [
            f"/data/upload/3/0a1b2c3d-{stem.replace(' ', '_')}.jpg",
            f"https://bucket.example/x/{stem}.jpg?signature=1",
            "/data/local-files/?d=" + quote(f"set\\{split}\\{stem}.jpg"),
        ][number % 3]
        whole = {"data": {"image": link}, "annotations": [annotation(*regions)]}
        tasks.append({"image": link, "label": regions} if minimal else whole)
    put(root / "project-3-at-2026.json", json.dumps(tasks))


def createml_item(stem, key="image"):
    found = [
        {
            "label": n,
            "coordinates": {"x": (a + c) / 2, "y": (b + d) / 2, "width": c - a, "height": d - b},
        }
        for n, (a, b, c, d) in BOXES
    ]
    return {key: f"{stem}.jpg", "annotations": found}


def createml(root, per_image=False):
    items = {}
    for split, stem, image in each_image():
        put(root / split / f"{stem}.jpg", image)
        name = f"{split}/{stem}.json" if per_image else f"{split}/_annotations.createml.json"
        items.setdefault(name, []).append(
            createml_item(stem, "image" if per_image else "imagefilename")
        )
    for name, content in items.items():
        put(root / name, json.dumps(content))


def table(row, header=""):
    def write(root):
        texts = {}
        for split, stem, image in each_image():
            put(root / split / f"{stem}.jpg", image)
            rows = "".join(
                row.format(*c, file=f"{stem}.jpg", name=name) + "\n" for name, c in BOXES
            )
            texts[split] = texts.get(split, header) + rows
        for split, text in texts.items():
            put(root / split / "_annotations.csv", text)

    return write


TOOLS = {
    "cvat": cvat,
    "labelme": labelme,
    "label studio": label_studio,
    "label studio, minimal": lambda root: label_studio(root, minimal=True),
    "createml": createml,
    "createml from labelImg": lambda root: createml(root, per_image=True),
    "csv": table(
        "{file},200,160,{name},{},{},{},{}", "filename,width,height,class,xmin,ymin,xmax,ymax\n\n"
    ),
    "csv without its header": table("{file},200,160,{name},{},{},{},{}"),
    "csv for RetinaNet": table("{file},{},{},{},{},{name}"),
    "csv from a spreadsheet": table(
        '{name};"{file}";{0},0;{2};{1};{3};',
        "Boxes;;;\n;;;\nLabel;File name;X min;X max;Y min;Y max;\n",
    ),
}


@pytest.mark.quick
@pytest.mark.parametrize("tool", TOOLS)
def test_every_tool_gives_the_same_boxes(tool, tmp_path):
    TOOLS[tool](tmp_path)
    assert contents(tmp_path) == EXPECTED
    assert set(kinds(tmp_path)) <= {"re-rooted path"}
    for path in tmp_path.rglob("*.*"):
        if path.suffix != ".jpg":
            put(path, "\ufeff" + path.read_text().replace("\n", "\r\n"))
    assert contents(tmp_path) == EXPECTED


@pytest.mark.parametrize("tool", TOOLS)
def test_mangled_labels_are_read_or_refused_but_never_crash(tool, tmp_path):
    TOOLS[tool](tmp_path)
    path = min(path for path in tmp_path.rglob("*.*") if path.suffix != ".jpg")
    text, random, refusals = path.read_text(), np.random.default_rng(0), []
    tokens = list(re.finditer(r'"[^"]*"|[\d.]+|\[\[.*?\]\]', text))
    for token in random.choice(len(tokens), how_many(15, 400)):
        junk = random.choice(
            ["null", '""', "[]", "{}", "1e999", '"x"', "-1", "NaN", "[[]]", '"nan"']
        )
        put(path, text[: tokens[token].start()] + junk + text[tokens[token].end() :])
        try:
            assert np.isfinite(read_dataset(tmp_path).boxes).all()
        except UserError as error:
            refusals.append(str(error))
    assert refusals and all(path.name in refusal for refusal in refusals)


def boxes_of(root):
    put(root / "a.jpg", photo(0))
    return [corners for _, corners in contents(root)["all"]["a"]]


@pytest.mark.parametrize("degrees", [30, 90, 215.5])
@pytest.mark.parametrize("tool", ["cvat", "cvat coco", "cvat voc", "roLabelImg", "label studio"])
def test_a_rotated_box_is_enclosed(tool, degrees, tmp_path):
    corners = cv2.boxPoints(((100, 80), (80, 20), degrees))
    if tool == "cvat":
        shape = cvat_box("cat", (60, 70, 140, 90), f'rotation="{degrees}"')
        put(tmp_path / "annotations.xml", cvat_file(cvat_image("a.jpg", shape)))
    elif tool == "cvat coco":
        box = {"image_id": 1, "category_id": 1, "bbox": [60, 70, 80, 20]}
        content = {
            "categories": [{"id": 1, "name": "cat"}],
            "images": [{"id": 1, "file_name": "a.jpg"}],
            "annotations": [box | {"attributes": {"rotation": degrees}}],
        }
        put(tmp_path / "instances_default.json", json.dumps(content))
    elif tool == "cvat voc":
        attribute = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
        inside = f"<attributes>{attribute}</attributes>"
        put(tmp_path / "a.xml", xml([("cat", (60, 70, 140, 90))], inside=inside))
    elif tool == "roLabelImg":
        frame = f"<cx>100</cx><cy>80</cy><w>80</w><h>20</h><angle>{np.radians(degrees)}</angle>"
        inside = f"<object><name>cat</name><robndbox>{frame}</robndbox></object>"
        put(tmp_path / "a.xml", xml([], head=inside))
    else:
        x, y = corners[1].tolist()  # the top left corner before the turn
        found = annotation(region("cat", (x, y, x + 80, y + 20), rotation=degrees))
        put(tmp_path / "t.json", json.dumps([{"data": {"img": "a.jpg"}, "annotations": [found]}]))
    assert boxes_of(tmp_path) == [pytest.approx((*corners.min(0), *corners.max(0)), abs=0.02)]


def test_cvat_shapes(tmp_path):
    shapes = """
        <polygon label="a" points="10,10;30,12;20,40" group_id="2"/>
        <polygon label="a" points="50,10;60,12;55,20" group_id="2"/>
        <ellipse label="a" cx="100" cy="80" rx="30" ry="10" rotation="90"/>
        <mask label="a" rle="0, 35" left="3" top="4" width="5" height="7"/>
        <polyline label="a" points="1,1;9,9"/>"""
    put(tmp_path / "annotations.xml", cvat_file(cvat_image("a.jpg", shapes)))
    assert boxes_of(tmp_path) == [(10, 10, 60, 40), (90, 50, 110, 110), (3, 4, 8, 11)]
    assert kinds(tmp_path / "annotations.xml") == ["shape not read"]


def test_cvat_tracks(tmp_path):
    for number in range(3):
        put(tmp_path / f"images/frame_{number:06}.PNG", photo(number))
    shapes = [cvat_box("", BOXES[0][1], f'frame="{n}" outside="{n - 1}"') for n in (1, 2)]
    put(tmp_path / "annotations.xml", cvat_file(f'<track label="cat">{"".join(shapes)}</track>'))
    assert list(contents(tmp_path)["all"].values()) == [[], BOXES[:1], []]


def test_labelme_shapes(tmp_path):
    shapes = [
        ("a", "circle", [[50, 50], [47, 46]]),
        ("a", "polygon", [[10, 10], [30, 12], [20, 40]], 0),
        ("a", None, [[50, 10], [60, 12], [55, 20]], 0),
        ("nose", "point", [[5, 5]], 0),
    ]
    put(tmp_path / "a.json", labelme_file(shapes))
    assert boxes_of(tmp_path) == [(45, 45, 55, 55), (10, 10, 60, 40)]
    assert kinds(tmp_path) == ["shape not read"]


def test_label_studio_takes_only_finished_annotations(tmp_path):
    wrong, right = (region(*box) for box in BOXES)
    apart = [
        {"id": "r", "value": {key: right[key] for key in ("x", "y", "width", "height")}},
        {"id": "r", "value": {"labels": ["hünd"]}},
        {"id": "p", "value": {"points": [[10, 10], [20, 10], [15, 50]], "polygonlabels": ["cat"]}},
        {"id": "c", "value": {"choices": ["indoors"]}},
    ]
    given = {
        "a": [annotation(wrong, updated_at="1"), {"result": apart, "updated_at": "2"}],
        "b": [annotation(right, ground_truth=True), annotation(wrong, updated_at="2")],
        "empty": [annotation()],
        "skipped": [annotation(was_cancelled=True)],
        "predicted": [],
    }
    tasks = [
        {"data": {"image": f"{name}.jpg"}, "annotations": found, "predictions": [annotation(wrong)]}
        for name, found in given.items()
    ]
    for number, name in enumerate(given):
        put(tmp_path / f"{name}.jpg", photo(number))
    put(tmp_path / "export.json", json.dumps(tasks))
    polygon = ("cat", (20, 16, 40, 80))
    assert contents(tmp_path) == {"all": {"a": [BOXES[1], polygon], "b": BOXES[1:], "empty": []}}


def test_csv_backgrounds_and_mistakes(tmp_path):
    for number, name in enumerate("abc"):
        put(tmp_path / f"{name}.jpg", photo(number))
    path = put(tmp_path / "_annotations.csv", "b.jpg,,,,,\na.jpg,20,16,60,80,cat\n")
    assert contents(tmp_path) == {"all": {"a": BOXES[:1], "b": [], "c": []}}
    assert list(contents(path.rename(tmp_path / "mine.csv"))["all"]) == ["a", "b"]
    for text, cause in [
        ("a.jpg,20,16,60,80,cat\na.jpg,20,16,6o,80,cat", "line 2: expected a number, not '6o'"),
        ("a.jpg,20,16,60,80,cat,0.9", "line 1: its columns are not known"),
        ("filename,xmin,ymin,xmax,ymax\na.jpg,1,2,3,4", "no column for class"),
    ]:
        with pytest.raises(UserError, match=f"mine.csv.*{cause}"):
            read_dataset(put(tmp_path / "mine.csv", text))


@pytest.mark.parametrize("tool", ["csv", "createml"])
def test_a_file_too_broken_to_be_recognised_is_no_missing_split(tool, tmp_path):
    TOOLS[tool](tmp_path)
    path = put(next(tmp_path.glob("val/_annotations*")), "Access denied")
    with pytest.raises(UserError, match=str(path)):
        read_dataset(tmp_path)


def test_converted_labels_are_preferred_and_the_others_named(tmp_path):
    labelme(tmp_path)
    for split, stem, _ in each_image():
        put(tmp_path / split / f"{stem}.xml", xml(BOXES[:1]))
    assert contents(tmp_path)["val"] == {"d": BOXES[:1]} and kinds(tmp_path) == ["other labels"]
    assert contents(tmp_path, "labelme") == EXPECTED


def test_an_unknown_format_is_named_beside_those_that_are_read(tmp_path):
    put(tmp_path / "a.jpg", photo(0))
    put(tmp_path / "via.json", '{"a.jpg1": {"regions": [{"shape_attributes": {}}]}}')
    put(tmp_path / "train.tfrecord", b"\x01\x02")
    for path in (tmp_path, tmp_path / "via.json"):
        with pytest.raises(
            UserError, match=r"via\.json: VGG Image Annotator.*reads Pascal VOC.*CSV"
        ):
            read_dataset(path)


def zipped(folder, wrapper=""):
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for file in folder.rglob("*.*"):
            archive.writestr(f"{wrapper}{file.relative_to(folder)}", file.read_bytes())
        archive.writestr("__MACOSX/._junk.jpg", "junk")
    return path


@pytest.mark.parametrize("wrapper", ["", "export\\my set\\"])
@pytest.mark.parametrize("layout", [*LAYOUTS, *TOOLS])
def test_a_zip_is_the_dataset_that_it_holds(layout, wrapper, tmp_path):
    (LAYOUTS | TOOLS)[layout](tmp_path / "set")
    path, plain = zipped(tmp_path / "set", wrapper), read_dataset(tmp_path / "set")
    shutil.rmtree(tmp_path / "set")
    assert contents(path) == EXPECTED and not plain.differences(read_dataset(path))
    assert list(tmp_path.iterdir()) == [path]


def test_an_unpacked_zip_is_made_whole_again_and_follows_its_zip(tmp_path):
    path = zipped(yolo(tmp_path / "set"))
    read_dataset(path).path(0).unlink()
    assert contents(path) == EXPECTED
    put(tmp_path / "set/labels/val/d.txt", "5 .5 .5 .1 .1")
    with pytest.raises(UserError, match=f"{path}/labels/val/d.txt, line 1"):
        read_dataset(zipped(tmp_path / "set"))


def test_zips_that_are_refused(tmp_path, monkeypatch):
    path = zipped(yolo(tmp_path / "set"))
    with pytest.raises(UserError, match=r"cut\.zip: .*cut short"):
        read_dataset(put(tmp_path / "cut.zip", path.read_bytes()[:-99]))
    with pytest.raises(UserError, match="leads out of the zip"):
        read_dataset(zipped(tmp_path / "set", "../"))
    monkeypatch.setattr(archives, "GIB", 2**20)
    put(tmp_path / "set/zeros.txt", bytes(2**24))
    with pytest.raises(UserError, match="100 times its own size"):
        read_dataset(zipped(tmp_path / "set"))
