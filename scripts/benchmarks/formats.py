"""Seconds for `data`, from an empty cache, on one dataset in each label format and in a zip.

Usage: formats.py [IMAGES ...]
"""

import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path

from common import enlarge, ours, say, say_hardware

from nas_mask.data.source import DataSource


def cvat(images):
    def element(file, width, height, boxes):
        shapes = ('<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*b) for b in boxes)
        return f'<image name="{file}" width="{width}" height="{height}">{"".join(shapes)}</image>'

    yield "annotations.xml", f"<annotations>{''.join(element(*i) for i in images)}</annotations>"


def labelme(images):
    for file, _, _, boxes in images:
        shapes = [
            {"label": b[0], "shape_type": "rectangle", "points": [b[1:3], b[3:]]} for b in boxes
        ]
        yield f"{Path(file).stem}.json", json.dumps({"shapes": shapes, "imagePath": file})


def label_studio(images):
    def task(file, width, height, boxes):
        x, y = 100 / width, 100 / height
        regions = [
            {
                "rectanglelabels": [n],
                "x": a * x,
                "y": b * y,
                "width": (c - a) * x,
                "height": (d - b) * y,
            }
            for n, a, b, c, d in boxes
        ]
        results = [{"value": region} for region in regions]
        return {"data": {"image": f"/data/upload/1/{file}"}, "annotations": [{"result": results}]}

    yield "export.json", json.dumps([task(*image) for image in images])


def createml(images):
    for file, _, _, boxes in images:
        places = [(n, (a + c) / 2, (b + d) / 2, c - a, d - b) for n, a, b, c, d in boxes]
        found = [
            {"label": n, "coordinates": {"x": x, "y": y, "width": w, "height": h}}
            for n, x, y, w, h in places
        ]
        yield f"{Path(file).stem}.json", json.dumps([{"image": file, "annotations": found}])


def csv(images):
    rows = (
        f"{file},{a},{b},{c},{d},{n}\n" for file, *_, boxes in images for n, a, b, c, d in boxes
    )
    yield "_annotations.csv", "".join(rows)


WRITERS = (cvat, labelme, label_studio, createml, csv)


def convert(voc, scratch):
    """A folder for each format, with links to the same images."""
    dataset, images = DataSource(path=str(voc)).read(), []
    for image, size in enumerate(dataset.sizes.tolist()):
        boxes, labels, _ = dataset.truth(image)
        named = [(dataset.classes[n], *box) for n, box in zip(labels, boxes.tolist(), strict=True)]
        images.append((dataset.path(image).name, *size, named))
    for write in WRITERS:
        (folder := scratch / write.__name__).mkdir()
        for file, *_ in images:
            os.link(voc / "JPEGImages" / file, folder / file)
        for name, text in write(images):
            (folder / name).write_text(text)
        yield folder


if __name__ == "__main__":
    say_hardware()
    for count in map(int, sys.argv[1:] or (700, 50000)):
        with tempfile.TemporaryDirectory() as name:
            enlarge(voc := Path(name, "voc"), count, val_images=141)
            with zipfile.ZipFile(packed := Path(name, "voc.zip"), "w") as archive:
                for path in voc.rglob("*.*"):
                    archive.write(path, path.relative_to(voc))
            paths = [voc, packed, *convert(voc, Path(name))]
            say(images=count, **{path.name: ours("data", path)[1] for path in paths})
