"""Pascal VOC: one XML file per image."""

import math
from xml.etree.ElementTree import Element

from nas_mask.base.errors import UserError
from nas_mask.base.files import MIB
from nas_mask.data.dataset import COUNTED, DIFFICULT
from nas_mask.data.readers.listing import Box, Entry, Listing, Reader
from nas_mask.data.readers.outlines import centred, turned
from nas_mask.data.readers.pairing import pair, read_paired
from nas_mask.data.readers.tree import Tree
from nas_mask.data.readers.xml_files import read_xml

MAX_XML_BYTES = 16 * MIB


def _read(tree: Tree, _: list[str]) -> Listing:
    return read_paired(tree, pair(tree, tree.ending(".xml")), "voc", _entry)


def _entry(tree: Tree, image: str, path: str) -> Entry:
    root = read_xml(tree.witness(path), MAX_XML_BYTES)
    if root.tag != "annotation":
        raise UserError(f"{path}: is not a Pascal VOC file: it starts with <{root.tag}>")
    found = [_box(element, path) for element in root.findall("object")]
    boxes = [box._replace(corners=turned(box.corners, by)) if by else box for box, by in found]
    is_turned = any(degrees for _, degrees in found)
    return Entry(image, path, boxes, _declared_size(root.find("size")), reread=is_turned)


def _declared_size(size: Element | None) -> tuple[float, float] | None:
    if size is None:
        return None
    try:
        return float(size.findtext("width", "")), float(size.findtext("height", ""))
    except ValueError:
        return None


def _box(element: Element, path: str) -> tuple[Box, float]:
    """The box before it is turned, and by how many degrees it is."""
    name, frame = element.findtext("name", "").strip(), element.find("bndbox")
    tags: tuple[str, ...] = ("xmin", "ymin", "xmax", "ymax")
    if frame is None:  # roLabelImg
        frame, tags = element.find("robndbox"), ("cx", "cy", "w", "h", "angle")
    if not name or frame is None:
        raise UserError(f"{path}: an <object> has no <name> or no <bndbox>")
    texts = [frame.findtext(tag, "") for tag in tags]
    if (attributes := element.find("attributes")) is not None:  # CVAT
        texts += [
            a.findtext("value") or "0" for a in attributes if a.findtext("name") == "rotation"
        ]
    try:
        a, b, c, d, *angle = map(float, texts)
    except ValueError as error:
        raise UserError(f"{path}: the box of '{name}' needs four numbers, not {texts}") from error
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    standing = DIFFICULT if difficult else COUNTED
    if frame.tag == "robndbox":
        return Box(name, centred(a, b, c, d), standing), math.degrees(angle[0])
    return Box(name, (a, b, c, d), standing), angle[0] if angle else 0


VOC = Reader("Pascal VOC", ".xml", None, _read)
