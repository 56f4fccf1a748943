"""Tells which format a folder or file holds, and calls its reader."""

from pathlib import Path

from nas_mask.base.errors import UserError
from nas_mask.data.readers.coco import coco_files, read_coco
from nas_mask.data.readers.descriptor import DESCRIPTOR_SUFFIXES, find_descriptor, read_descriptor
from nas_mask.data.readers.listing import Listing
from nas_mask.data.readers.tree import Tree, stem
from nas_mask.data.readers.voc import read_voc
from nas_mask.data.readers.yolo import read_yolo

LABEL_FORMATS = ("voc", "yolo", "coco")


def read_labels(path: Path, label_format: str | None) -> tuple[Tree, Listing]:
    if path.is_dir():
        tree = Tree(path)
        return tree, _read_folder(tree, label_format)
    tree = Tree(path.parent)
    if path.suffix.lower() in DESCRIPTOR_SUFFIXES:
        return tree, read_yolo(tree, read_descriptor(tree, str(path)))
    if path.suffix.lower() == ".json":
        tree = tree if tree.images() else Tree(path.parent.parent)
        return tree, read_coco(tree, [str(path)])
    raise UserError(f"{path}: give a dataset's folder, or its .yaml, .data or COCO .json file")


def _read_folder(tree: Tree, label_format: str | None) -> Listing:
    if label_format in (None, "yolo") and (descriptor := find_descriptor(tree)):
        return read_yolo(tree, descriptor)
    stems = {stem(image) for image in tree.images()}
    if not stems:
        raise UserError(f"{tree.root}: holds no images; name the folder with images and labels")

    def of_images(suffix: str) -> list[str]:
        return [p for p in tree.ending(suffix) if stem(p) in stems or stem(stem(p)) in stems]

    evidence = {"voc": of_images(".xml"), "yolo": of_images(".txt"), "coco": coco_files(tree)}
    found = [name for name, files in evidence.items() if files and label_format in (None, name)]
    if not found:
        raise UserError(
            f"{tree.root}: found no {label_format or 'VOC, YOLO or COCO'} labels for its images; "
            "a label file must have its image's name"
        )
    if len(found) > 1:
        choices = " or ".join(f"--labels {n} ({tree.relative(evidence[n][0])})" for n in found)
        raise UserError(f"{tree.root}: holds labels in several formats; choose {choices}")
    if found == ["coco"]:
        return read_coco(tree, evidence["coco"])
    return read_voc(tree) if found == ["voc"] else read_yolo(tree)
