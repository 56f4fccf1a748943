"""One small dataset, written out in the layouts that people have."""

import json
import zlib

from helpers import photo, put

from nas_mask.data.index import read_dataset

WIDTH, HEIGHT = 200, 160
NAMES = ["cat", "hünd"]
SPLITS = {"train": ["a 1.x", "test_b", "ü"], "val": ["d"]}
BOXES = [("cat", (20, 16, 60, 80)), ("hünd", (100, 40, 180, 120))]
ROWS = "0 0.2 0.3 0.2 0.4\n1 0.7 0.5 0.4 0.5\n"
EXPECTED = {split: dict.fromkeys(stems, BOXES) for split, stems in SPLITS.items()}


def each_image():
    for split, stems in SPLITS.items():
        for stem in stems:
            yield split, stem, photo(zlib.crc32(stem.encode()))


def xml(boxes=BOXES, size=(WIDTH, HEIGHT), head="", inside=""):
    objects = "".join(
        f"<object>{inside}<name>{name}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
        for name, (a, b, c, d) in boxes
    )
    frame = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>{head}{frame}{objects}</annotation>"


def voc(root, images="JPEGImages", labels="Annotations"):
    for _, stem, image in each_image():
        put(root / images / f"{stem}.jpg", image)
        put(root / labels / f"{stem}.xml", xml())
    for split, stems in SPLITS.items():
        put(root / "ImageSets/Main" / f"{split}.txt", "\n".join(stems))
    return root


def voc_in_folders(root):
    for split, stem, image in each_image():
        put(root / split.replace("val", "validate") / "pics" / f"{stem}.JPG", image)
        put(root / split.replace("val", "validate") / "xmls" / f"{stem}.xml", xml())
    return root


def yolo(root, train="images/train", val="images/val", more=""):
    for split, stem, image in each_image():
        put(root / "images" / split / f"{stem}.jpg", image)
        put(root / "labels" / split / f"{stem}.txt", ROWS)
    put(root / "data.yaml", f"{more}train: {train}\nval: {val}\nnames: [cat, hünd]\n")
    return root


def bare_yolo(root):
    (yolo(root) / "data.yaml").unlink()
    put(root / "labels/train/classes.txt", "cat\nhünd")
    put(root / "labels/train/README.txt", "These are labels.")
    return root


def roboflow(root):
    for split, stem, image in each_image():
        put(root / split.replace("val", "valid") / "images" / f"{stem}.jpg", image)
        put(root / split.replace("val", "valid") / "labels" / f"{stem}.txt", ROWS)
    put(
        root / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: {0: cat, 1: hünd}"
    )
    return root


def darknet(root, prefix="C:\\Users\\me\\darknet\\data\\obj\\"):
    for _, stem, image in each_image():
        put(root / "obj" / f"{stem}.jpg", image)
        put(root / "obj" / f"{stem}.txt", ROWS)
    for split, stems in SPLITS.items():
        put(root / f"list_{split[0]}.txt", "".join(f"{prefix}{stem}.jpg\n" for stem in stems))
    put(root / "obj.names", "cat\nhünd\n")
    settings = "classes= 2\ntrain = /content/My Drive/list_t.txt\nvalid=data/list_v.txt\n"
    put(root / "obj.data", settings + "names = data/obj.names\n")
    return root


def coco_json(stems, ids):
    images = [{"id": 7 * n, "file_name": f"{stem}.jpg"} for n, stem in enumerate(stems)]
    return {
        "images": images,
        "categories": [{"id": 99, "name": "cat"}, *({"id": ids[n], "name": n} for n in ids)],
        "annotations": [
            {"image_id": image["id"], "category_id": ids[name], "bbox": [a, b, c - a, d - b]}
            for image in images
            for name, (a, b, c, d) in BOXES
        ],
    }


def coco(root, beside=False):
    for split, stem, image in each_image():
        put(root / f"{split}2017" / f"{stem}.jpg", image)
    for split, ids in (("train", {"cat": 0, "hünd": 5}), ("val", {"hünd": 1, "cat": 2})):
        name = f"{split}2017/_annotations.coco.json" if beside else f"annotations/my_{split}.json"
        put(root / name, json.dumps(coco_json(SPLITS[split], ids), ensure_ascii=False))
    return root


LAYOUTS = {
    "voc": voc,
    "voc in other folders": lambda root: voc(root, "pictures", "xml files"),
    "voc in split folders": voc_in_folders,
    "yolo": yolo,
    "yolo from Windows": lambda root: yolo(root, "C:\\d\\images\\train", "C:/d/images/val"),
    "yolo with a foreign path": lambda root: yolo(root, more="path: /content/My Drive/x\n"),
    "bare yolo": bare_yolo,
    "roboflow": roboflow,
    "darknet": darknet,
    "darknet with a renamed folder": lambda root: darknet(root, "/home/me/gone/"),
    "coco": coco,
    "coco per folder": lambda root: coco(root, beside=True),
}


def contents(path, label_format=None):
    dataset = read_dataset(path, label_format)
    return {
        split: {
            dataset.path(image).stem: [
                (dataset.classes[label], tuple(box.astype(float).round(2).tolist()))
                for box, label, _ in zip(*dataset.truth(image), strict=True)
            ]
            for image in images
        }
        for split, images in dataset.splits.items()
    }


def kinds(path):
    return sorted(problem.kind for problem in read_dataset(path).problems)
