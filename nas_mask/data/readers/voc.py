"""Pascal VOC: one XML file per image."""

from xml.etree import ElementTree

from nas_mask.base.errors import UserError
from nas_mask.base.files import MIB, read_bytes
from nas_mask.data.dataset import COUNTED, DIFFICULT
from nas_mask.data.readers.layout import find_splits
from nas_mask.data.readers.listing import Box, Entry, Listing
from nas_mask.data.readers.tree import Tree

MAX_XML_BYTES = 16 * MIB


def read_voc(tree: Tree) -> Listing:
    labelled, orphans = tree.pair(tree.ending(".xml"))
    for orphan in orphans:
        tree.report(orphan, "label without image", "skipped")
    splits: dict[str, list[Entry]] = {}
    for name, images in find_splits(tree, labelled).items():
        splits[name] = [_entry(tree, i, labelled[i]) for i in images if i in labelled]
        for image in images:
            if image not in labelled:
                tree.report(image, "image without label", "skipped")
    names = {box.name for entries in splits.values() for entry in entries for box in entry.boxes}
    return Listing("voc", sorted(names), splits)


def _entry(tree: Tree, image: str, path: str) -> Entry:
    content = read_bytes(tree.witness(path), MAX_XML_BYTES)
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise UserError(f"{path}: defines XML entities, which label files may not; remove them")
    try:
        root = ElementTree.fromstring(content.lstrip(b" \t\r\n"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(
            f"{path}: is not well-formed XML in UTF-8 or in the encoding that it declares ({error})"
        ) from error
    if root.tag != "annotation":
        raise UserError(f"{path}: is not a Pascal VOC file: it starts with <{root.tag}>")
    boxes = [_box(element, path) for element in root.findall("object")]
    return Entry(image, path, boxes, _declared_size(root.find("size")))


def _declared_size(size: ElementTree.Element | None) -> tuple[float, float] | None:
    if size is None:
        return None
    try:
        return float(size.findtext("width", "")), float(size.findtext("height", ""))
    except ValueError:
        return None


def _box(element: ElementTree.Element, path: str) -> Box:
    name, frame = element.findtext("name", "").strip(), element.find("bndbox")
    if not name or frame is None:
        raise UserError(f"{path}: an <object> has no <name> or no <bndbox>")
    texts = [frame.findtext(tag, "") for tag in ("xmin", "ymin", "xmax", "ymax")]
    try:
        left, top, right, bottom = map(float, texts)
    except ValueError as error:
        raise UserError(f"{path}: the box of '{name}' needs four numbers, not {texts}") from error
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Box(name, (left, top, right, bottom), DIFFICULT if difficult else COUNTED)
