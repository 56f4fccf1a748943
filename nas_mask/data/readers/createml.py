"""Apple's CreateML JSON, as Roboflow and labelImg write it too."""

import re
from collections.abc import Iterator

from nas_mask.base.files import read_json
from nas_mask.data.readers.listing import Box, Entry, Listing, Reader, class_name, listing_of
from nas_mask.data.readers.manifests import Record, read_manifests
from nas_mask.data.readers.outlines import centred
from nas_mask.data.readers.tree import Tree

_NAMES_IMAGE = re.compile(rb'\[\s*\{.*?"image(?:filename)?"\s*:\s*"', re.IGNORECASE | re.DOTALL)
_HAS_BOXES = re.compile(rb'"coordinates"\s*:\s*\{|"annotations?"\s*:\s*\[\s*\]')


def _claims(head: bytes) -> bool:
    return bool(_NAMES_IMAGE.match(head) and _HAS_BOXES.search(head))


def _read(tree: Tree, paths: list[str]) -> Listing:
    return listing_of("createml", read_manifests(tree, paths, CREATEML.title, _records))


def _records(tree: Tree, path: str) -> Iterator[Record]:
    for written in read_json(tree.witness(path)):
        item, boxes = {key.lower(): value for key, value in written.items()}, []
        for found in (item["annotation"] if "annotation" in item else item["annotations"]) or []:
            numbers = (float(found["coordinates"][key]) for key in ("x", "y", "width", "height"))
            boxes.append(Box(class_name(found["label"]), centred(*numbers)))
        yield Record(Entry(item.get("imagefilename") or item["image"], path, boxes))


CREATEML = Reader("CreateML JSON", ".json", _claims, _read)
