"""Tells which format a folder or file holds, and calls its reader."""

import os
import re
from collections import defaultdict
from pathlib import Path

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json
from nas_mask.data.readers.coco import COCO
from nas_mask.data.readers.createml import CREATEML
from nas_mask.data.readers.csv_table import CSV
from nas_mask.data.readers.cvat import CVAT
from nas_mask.data.readers.descriptor import DESCRIPTOR_SUFFIXES, find_descriptor, read_descriptor
from nas_mask.data.readers.label_studio import LABEL_STUDIO
from nas_mask.data.readers.labelme import LABELME
from nas_mask.data.readers.listing import Listing, split_named
from nas_mask.data.readers.tree import VIDEO_SUFFIXES, Tree, is_image, loose_name, stem
from nas_mask.data.readers.voc import VOC
from nas_mask.data.readers.yolo import YOLO, read_yolo

# A file belongs to the first that claims it.
READERS = {
    "voc": VOC,
    "yolo": YOLO,
    "labelme": LABELME,
    "label-studio": LABEL_STUDIO,
    "createml": CREATEML,
    "coco": COCO,
    "cvat": CVAT,
    "csv": CSV,
}
LABEL_FORMATS = tuple(READERS)
# People convert to these for training, and leave the tool's own files lying beside them.
_PREFERRED = ("voc", "yolo", "coco")
# Formats that are not read, by a word in their files.
_OTHERS = {
    b'"shape_attributes"': "VGG Image Annotator",
    b"region_shape_attributes": "VGG Image Annotator",
    b'"classTitle"': "Supervisely",
    b'"boundingBox"': "VoTT",
    b'"data_row"': "Labelbox",
    b'"box2d"': "BDD100K",
    b'"bounding-box"': "SageMaker",
    b'"label_id"': "Datumaro",
}
_WHAT_IS_READ = f"nas-mask reads {', '.join(r.title for r in READERS.values())} and Darknet labels"


def read_labels(path: Path, label_format: str | None) -> tuple[Tree, Listing]:
    tree = Tree(path if path.is_dir() else path.parent)
    if path.is_dir():
        listing = _read_folder(tree, label_format)
    elif path.suffix.lower() in DESCRIPTOR_SUFFIXES:
        listing = read_yolo(tree, read_descriptor(tree, str(path)))
    else:
        is_chosen = label_format and READERS[label_format].claims
        name = label_format if is_chosen else _format_of(tree, str(path))
        if name is None and path.suffix.lower() == ".json":
            content = read_json(path)
            name = "coco" if isinstance(content, dict) and "images" in content else None
        if name is None:
            raise UserError(
                f"{path}: is {_describe(tree, [str(path)])}, which is no dataset by itself. Give a "
                f"folder, a zip, a descriptor or a file that labels many images; {_WHAT_IS_READ}"
            )
        tree = tree if tree.images() else Tree(path.parent.parent)
        listing = READERS[name].read(tree, [str(path)])
    if videos := tree.ending(*VIDEO_SUFFIXES):
        cause = f"a dataset's images are read, but not its videos ({len(videos)})"
        tree.report(videos[0], "video not read", cause)
    return tree, listing


def _read_folder(tree: Tree, label_format: str | None) -> Listing:
    if label_format in (None, "yolo"):
        problems = list(tree.problems)
        if (descriptor := find_descriptor(tree)) and descriptor.splits:
            return read_yolo(tree, descriptor)
        tree.problems = problems
    others = [path for path in tree.files if not is_image(path)]
    if not tree.images():
        found = f", only {_describe(tree, others)}" if others else ""
        raise UserError(
            f"{tree.root}: holds no images{found}; name the folder with images and labels"
        )
    evidence = _evidence(tree, others)
    names = [name for name in evidence if label_format in (None, name)]
    if not names:
        wanted = f"{READERS[label_format].title} labels" if label_format else "labels that it reads"
        found = f"only {_describe(tree, others)}" if others else "nor any other file"
        raise UserError(
            f"{tree.root}: found no {wanted} beside its images, {found}. {_WHAT_IS_READ}; "
            "a VOC or YOLO label file must have its image's name"
        )
    preferred = [name for name in names if name in _PREFERRED] or names
    if len(preferred) > 1:
        choices = " or ".join(f"--labels {n} ({tree.relative(evidence[n][0])})" for n in names)
        raise UserError(f"{tree.root}: holds labels in several formats; choose {choices}")
    [chosen] = preferred
    for name in names:
        if name != chosen:
            cause = (
                f"{READERS[chosen].title} labels are read; `--labels {name}` reads these instead"
            )
            tree.report(evidence[name][0], "other labels", cause)
    reader, paths = READERS[chosen], evidence[chosen]
    return reader.read(tree, _with_siblings(tree, paths, reader.suffix) if reader.claims else paths)


def _with_siblings(tree: Tree, paths: list[str], suffix: str) -> list[str]:
    """Adds other splits' files that are too broken to be recognised, lest a split go missing."""

    def pattern(path: str) -> str:
        return re.sub("[A-Za-z]+", lambda word: "*" if split_named(word[0]) else word[0], path)

    if len(files := tree.ending(suffix)) == len(paths):
        return paths
    patterns = set(map(pattern, paths))
    return [path for path in files if pattern(path) in patterns]


def _evidence(tree: Tree, paths: list[str]) -> dict[str, list[str]]:
    """The label files of each format that has any."""
    by_name = {r.suffix: name for name, r in READERS.items() if r.claims is None}
    stems, found, unnamed = tree.images_by(stem), defaultdict(list), []
    for path in paths:
        name = by_name.get(os.path.splitext(path)[1].lower())
        if name and (stem(path) in stems or stem(stem(path)) in stems):
            found[name].append(path)
        elif claimant := _format_of(tree, path):
            found[claimant].append(path)
        elif name:
            unnamed.append((name, path))
    if not found:
        for name, path in unnamed:
            if loose_name(path) in tree.images_by(loose_name):
                found[name].append(path)
    return {name: found[name] for name in READERS if name in found}


def _format_of(tree: Tree, path: str) -> str | None:
    readers = {
        n: r.claims for n, r in READERS.items() if r.claims and path.lower().endswith(r.suffix)
    }
    head = tree.head(path) if readers else b""
    return next((name for name, claims in readers.items() if claims(head)), None)


def _describe(tree: Tree, paths: list[str]) -> str:
    """The commonest kinds of file among `paths`, with the tool that wrote them if that shows."""
    by_suffix = defaultdict(list)
    for path in paths:
        by_suffix[os.path.splitext(path)[1].lower()].append(path)
    kinds = []
    for suffix, files in sorted(by_suffix.items(), key=lambda item: -len(item[1]))[:4]:
        head, known = tree.head(files[0]), _format_of(tree, files[0])
        tools = [tool for word, tool in _OTHERS.items() if word in head]
        tool = READERS[known].title if known else next(iter(tools), None)
        count = f"{len(files):,} {suffix} files" if len(files) > 1 else f"a {suffix} file"
        example = tree.relative(files[0]) + (f": {tool}" if tool else "")
        kinds.append(f"{' '.join(count.split())} ({example})")
    return ", ".join(kinds)
