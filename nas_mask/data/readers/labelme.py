"""LabelMe, and the tools that follow it, such as AnyLabeling: one JSON file per image."""

import math
import re
from typing import Any

from nas_mask.base.files import read_json
from nas_mask.data.dataset import COUNTED, DIFFICULT
from nas_mask.data.readers.listing import Box, Entry, Listing, Reader, class_name, parsing
from nas_mask.data.readers.outlines import around, centred, merge_parts
from nas_mask.data.readers.pairing import pair, read_paired
from nas_mask.data.readers.paths import listed_images
from nas_mask.data.readers.tree import Tree, stem

_MARK = re.compile(rb'"(?:shape_type|imagePath|imageData)"\s*:|"shapes"\s*:\s*\[\s*\{\s*"label"')
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def _read(tree: Tree, paths: list[str]) -> Listing:
    # A file with an image's name is a label file even if it is too broken to be recognised.
    named = [path for path in tree.ending(".json") if stem(path) in tree.images_by(stem)]
    pairing = pair(tree, dict.fromkeys([*paths, *named]))
    orphans = []
    for path in pairing.orphans:  # saved under another name than the image's
        with parsing(path, LABELME.title):
            [image] = listed_images(tree, [read_json(tree.witness(path))["imagePath"]], path)
        if image is None or pairing.labels.setdefault(image, path) != path:
            orphans.append(path)
    return read_paired(tree, pairing._replace(orphans=orphans), "labelme", _entry)


def _entry(tree: Tree, image: str, path: str) -> Entry:
    content, parts = read_json(tree.witness(path)), []
    with parsing(path, LABELME.title):
        for shape in content["shapes"]:
            kind = shape.get("shape_type") or "polygon"
            if kind in _WITHOUT_AREA:
                tree.report(path, "shape not read", f"a {kind} gives no box")
            elif shape["label"] != "__ignore__":
                is_outline = kind in ("polygon", "mask")
                parts.append((_box(shape, kind), shape.get("group_id") if is_outline else None))
        size = None
        if content.get("imageWidth") and content.get("imageHeight"):
            size = float(content["imageWidth"]), float(content["imageHeight"])
        return Entry(image, path, merge_parts(parts), size)


def _box(shape: dict[str, Any], kind: str) -> Box:
    corners = around(shape["points"])
    if kind == "circle":  # its centre, and a point on it
        diameter = 2 * math.dist(corners[:2], corners[2:])
        x, y = map(float, shape["points"][0])
        corners = centred(x, y, diameter, diameter)
    return Box(
        class_name(shape["label"]), corners, DIFFICULT if shape.get("difficult") else COUNTED
    )


LABELME = Reader("LabelMe JSON", ".json", _MARK.search, _read)
