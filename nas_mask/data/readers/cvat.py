"""CVAT's own XML, for images and for video."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from xml.etree.ElementTree import Element

from nas_mask.base.errors import UserError
from nas_mask.base.files import MIB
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
from nas_mask.data.readers.outlines import around, centred, merge_parts, turned
from nas_mask.data.readers.tree import Tree, folder_of, stem
from nas_mask.data.readers.xml_files import read_xml

MAX_XML_BYTES = 512 * MIB
_MARK = re.compile(rb"<annotations[\s>]")


def _read(tree: Tree, paths: list[str]) -> Listing:
    return listing_of("cvat", read_manifests(tree, paths, CVAT.title, _records))


def _records(tree: Tree, path: str) -> Iterator[Record]:
    root = read_xml(tree.witness(path), MAX_XML_BYTES)
    for image in root.iterfind("image"):
        boxes = _boxes(tree, path, ((shape, shape.attrib) for shape in image))
        size = float(image.attrib["width"]), float(image.attrib["height"])
        yield Record(Entry(image.attrib["name"], path, boxes, size), image.get("subset", ""))
    if tracks := root.findall("track"):
        yield from _frames(tree, path, tracks)


def _frames(tree: Tree, path: str, tracks: list[Element]) -> Iterator[Record]:
    """CVAT writes out every frame of a track, so nothing is left to interpolate."""
    shown = defaultdict(list)
    for track in tracks:
        for shape in track:
            if "frame" in shape.attrib and shape.get("outside") != "1":
                shown[int(shape.attrib["frame"])].append((shape, track.attrib))
    home = folder_of(path) + "/"
    names = {
        int(match[1]): image.removeprefix(home)
        for image in tree.images()
        if image.startswith(home) and (match := re.fullmatch(r"frame_(\d{1,18})", stem(image)))
    }
    if not names or len({track.get("task_id") for track in tracks}) > 1:
        raise UserError(
            f"{path}: its tracks can be matched only with one video's frames, named as "
            "frame_000000; export it as 'CVAT for images', with the images"
        )
    for frame in sorted({*names, *shown}):
        name = names.get(frame, f"frame_{frame:06}")
        yield Record(Entry(name, path, _boxes(tree, path, shown[frame])))


def _boxes(tree: Tree, path: str, shapes: Iterable[tuple[Element, Mapping[str, str]]]) -> list[Box]:
    """Each shape comes with the attributes of its object, which in a video is its track."""
    parts = []
    for shape, owner in shapes:
        if corners := _corners(shape):
            group = owner.get("group_id", "0")
            is_part = shape.tag in ("polygon", "mask") and group != "0"
            parts.append((Box(class_name(owner["label"]), corners), group if is_part else None))
        elif shape.tag != "tag":
            tree.report(path, "shape not read", f"<{shape.tag}> gives no box")
    return merge_parts(parts)


def _corners(shape: Element) -> Corners | None:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    degrees = float(shape.get("rotation") or 0)
    if shape.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        return turned((left, top, right, bottom), degrees)
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return turned(centred(x, y, 2 * across, 2 * down), degrees, ellipse=True)
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    if shape.tag == "polygon":
        return around(point.split(",") for point in shape.attrib["points"].split(";"))
    return None


CVAT = Reader("CVAT XML", ".xml", _MARK.search, _read)
