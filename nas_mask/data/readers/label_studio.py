"""Label Studio's JSON and JSON-MIN exports."""

import cmath
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, urlsplit

from nas_mask.base.files import read_json
from nas_mask.data.readers.listing import (
    Box,
    Corners,
    Entry,
    Listing,
    Reader,
    class_name,
    listing_of,
)
from nas_mask.data.readers.manifests import Record, read_manifests
from nas_mask.data.readers.outlines import around, centred, turned
from nas_mask.data.readers.tree import Tree, is_image

_MARK = re.compile(
    rb'"(?:(?:rectangle|polygon|ellipse)labels|from_name|file_upload|was_cancelled)"\s*:'
)

Json = dict[str, Any]


def _read(tree: Tree, paths: list[str]) -> Listing:
    return listing_of("label-studio", read_manifests(tree, paths, LABEL_STUDIO.title, _records))


def _records(tree: Tree, path: str) -> Iterator[Record]:
    content = read_json(tree.witness(path))
    for task in content if isinstance(content, list) else [content]:
        name = _image_name(task.get("data", task))
        if "data" not in task:  # JSON-MIN has each control's regions under the control's name
            lists = [value for value in task.values() if isinstance(value, list)]
            regions = [item for items in lists for item in items if isinstance(item, dict)]
        elif annotation := _chosen(tree, path, name, task):
            regions = _regions(annotation["result"])
        else:
            tree.report(path, "image without label", f"'{name}' is skipped")
            continue
        boxes = []
        for region in regions:
            labels = next((v for key, v in region.items() if key.endswith("labels")), None)
            if corners := _corners(region):
                # A Rectangle control without labels has one class, named for the control.
                names = [region.get("from_name", "object")] if labels is None else labels
                boxes += [Box(class_name(label), corners) for label in names]
                if not names:
                    tree.report(path, "box dropped", f"a region of '{name}' has no label")
            elif labels:
                tree.report(path, "shape not read", f"a point or brush in '{name}' gives no box")
        yield Record(Entry(name, path, boxes, normalised=True))


def _image_name(data: Json) -> str:
    """Its value is an upload's path, a link to a local file, or a URL."""
    for value in [data.get("image"), *data.values()]:
        if isinstance(value, str):
            link = urlsplit(value)
            name = parse_qs(link.query).get("d", [link.path])[0]
            for candidate in (name.removeprefix("/"), value):
                if is_image(candidate):
                    return candidate
    raise ValueError("a task names no image file")


def _chosen(tree: Tree, path: str, name: str, task: Json) -> Json | None:
    """The ground truth, else the newest annotation. Predictions and drafts are no labels."""
    given = task.get("annotations") or task.get("completions") or []
    done = [found for found in given if not (found.get("was_cancelled") or found.get("skipped"))]
    if len(done) > 1:
        tree.report(path, "several annotations", f"'{name}' takes its ground truth, or the newest")
    return max(
        reversed(done),
        key=lambda found: (bool(found.get("ground_truth")), str(found.get("updated_at") or "")),
        default=None,
    )


def _regions(results: list[Json]) -> list[Json]:
    """A shape and its labels may be two results with one id."""
    regions: dict[Any, Json] = defaultdict(dict)
    for place, result in enumerate(results):
        if isinstance(value := result.get("value"), dict):
            region = regions[result.get("id") or place]
            region |= {key: result[key] for key in result if key != "value"} | value | region
    return list(regions.values())


def _corners(region: Json) -> Corners | None:
    """In shares of the image's sides. Label Studio gives per cent, but turns in pixels."""
    if "points" in region:
        return around((float(x) / 100, float(y) / 100) for x, y in region["points"])
    if not {"height", "radiusY"} & region.keys():
        return None
    degrees, across, down = float(region.get("rotation") or 0), 1.0, 1.0
    if degrees:
        across, down = float(region["original_width"]), float(region["original_height"])
    x, y = float(region["x"]) * across, float(region["y"]) * down
    if "radiusY" in region:
        sides = 2 * float(region["radiusX"]) * across, 2 * float(region["radiusY"]) * down
        left, top, right, bottom = turned(centred(x, y, *sides), degrees, ellipse=True)
    else:  # turned clockwise about its first corner
        width, height = float(region["width"]) * across, float(region["height"]) * down
        turn = cmath.rect(1, math.radians(degrees))
        reaches = (0, width, height * 1j, complex(width, height))
        points = [complex(x, y) + turn * reach for reach in reaches]
        left, top, right, bottom = around((point.real, point.imag) for point in points)
    return left / across / 100, top / down / 100, right / across / 100, bottom / down / 100


LABEL_STUDIO = Reader("Label Studio JSON", ".json", _MARK.search, _read)
