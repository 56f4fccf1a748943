"""YOLO and Darknet labels: one text file per image, a row per box, polygon or pose."""

from collections.abc import Callable
from functools import cache

from nas_mask.base.errors import UserError
from nas_mask.base.files import MIB, read_text
from nas_mask.data.readers.descriptor import Descriptor, find_descriptor
from nas_mask.data.readers.layout import find_splits
from nas_mask.data.readers.listing import Box, Entry, Listing, Reader, split_named
from nas_mask.data.readers.pairing import pair
from nas_mask.data.readers.tree import Tree, folder_of, nearest, stem
from nas_mask.data.readers.yolo_rows import corners_of, guess_keypoint_values

MAX_LABEL_BYTES = 16 * MIB
MAX_CLASSES = 10_000
_NAME_FILES = (".names", "/classes.txt", "/_darknet.labels")

Names = tuple[str, ...]  # none: classes go by their numbers
Rows = list[tuple[int, float, list[float]]]  # line, class, and the numbers after it


def read_yolo(tree: Tree, descriptor: Descriptor | None) -> Listing:
    descriptor = descriptor or Descriptor("yolo", None, {})
    labelled, orphans = pair(tree, tree.ending(".txt"))
    images = {}
    for split, members in (descriptor.splits or find_splits(tree, labelled)).items():
        if any(image in labelled for image in members):
            images[split] = members
        else:
            tree.report(members[0], "split without labels", f"'{split}' is not read")
    files = [labelled[i] for members in images.values() for i in members if i in labelled]
    rows = {path: _rows(tree, path) for path in files}
    names_in = _class_lists(tree, descriptor.classes)
    keypoint_values = _keypoint_values(tree, descriptor, rows)

    def entry(image: str) -> Entry:
        if (path := labelled.get(image)) is None:
            tree.report(image, "image without label", "read as background")
            return Entry(image, image, [])
        boxes = _boxes(path, rows[path], names_in(folder_of(path)), keypoint_values)
        return Entry(image, path, boxes, normalised=True, reread=keypoint_values > 0)

    splits = {split: list(map(entry, members)) for split, members in images.items()}
    entries = [entry for members in splits.values() for entry in members]
    _refuse_pixels(tree, entries)
    label_folders = dict.fromkeys(folder_of(entry.label_file) for entry in entries if entry.boxes)
    for orphan in orphans:
        if folder_of(orphan) in label_folders and not _is_side_file(orphan):
            tree.report(orphan, "label without image", "skipped")
    names = [name for folder in sorted(label_folders) for name in names_in(folder)]
    if not names:
        highest = max((int(box.name) for entry in entries for box in entry.boxes), default=-1)
        names = [str(number) for number in range(highest + 1)]
    return Listing(descriptor.format, list(dict.fromkeys(names)), splits)


def _is_side_file(path: str) -> bool:
    name = stem(path).lower()
    return name.startswith(("classes", "readme")) or (name.isalpha() and bool(split_named(name)))


def _class_lists(tree: Tree, declared: list[str] | None) -> Callable[[str], Names]:
    """Gives a label folder's class names. labelImg keeps a list, in its own order, in each."""
    paths = [] if declared else tree.ending(*_NAME_FILES)
    lists = {path: names for path in paths if (names := tuple(tree.lines(path)))}

    @cache
    def names_in(folder: str) -> Names:
        above = [path for path in lists if f"{folder}/".startswith(folder_of(path) + "/")]
        deepest = max((path.count("/") for path in above), default=0)
        near = [path for path in above if path.count("/") == deepest]
        found = {lists[path]: path for path in near or nearest(f"{folder}/", list(lists))}
        if len(found) > 1:
            raise UserError(
                f"{' and '.join(list(found.values())[:2])} name different classes, and either "
                f"may be meant for {folder}; keep one, or put the right one there as classes.txt"
            )
        return next(iter(found), tuple(declared or ()))

    return names_in


def _rows(tree: Tree, path: str) -> Rows:
    rows = []
    for number, line in enumerate(read_text(tree.witness(path), MAX_LABEL_BYTES).splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                label, *numbers = map(float, words)
            except ValueError:
                raise UserError(
                    f"{path}, line {number}: expected numbers between spaces, as YOLO's "
                    f"'class x y w h', not '{' '.join(words)[:60]}'"
                ) from None
            rows.append((number, label, numbers))
    return rows


def _keypoint_values(tree: Tree, descriptor: Descriptor, rows: dict[str, Rows]) -> int:
    values = descriptor.keypoint_values
    if values is None:
        values = _guess(tree, [row[2] for found in rows.values() for row in found])
    for path, found in rows.items():
        counts = (len(numbers) - values for _, _, numbers in found if len(numbers) > 4)
        if any(count % 2 for count in counts):
            cause = "rows end in one, here and maybe elsewhere; all count as true boxes"
            tree.report(path, "confidence ignored", cause)
            break
    return values


def _guess(tree: Tree, rows: list[list[float]]) -> int:
    values = guess_keypoint_values(rows)
    if values:
        advice = "read as boxes with keypoints; for polygons, say `task: segment` in data.yaml"
        tree.report(tree.root, "pose labels", advice)
    elif len(rows) > 1 and len(rows[0]) > 5 and len(set(map(len, rows))) == 1:
        advice = "rows of one length are read as polygons; for poses, give kpt_shape in data.yaml"
        tree.report(tree.root, "polygon labels", advice)
    return values


def _boxes(path: str, rows: Rows, names: Names, keypoint_values: int) -> list[Box]:
    boxes, limit = [], len(names) or MAX_CLASSES
    for line, label, numbers in rows:
        try:
            if not (label.is_integer() and 0 <= label < limit):
                raise ValueError(f"class {label:g} is not one of 0 to {limit - 1}")
            name = names[int(label)] if names else str(int(label))
            boxes.append(Box(name, corners_of(numbers, keypoint_values)))
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}") from error
    return boxes


def _refuse_pixels(tree: Tree, entries: list[Entry]) -> None:
    """One wild row is dropped as a slip; a whole file of them, or a tenth of all, is an error."""
    total = sum(len(entry.boxes) for entry in entries)
    wild = 0
    for entry in entries:
        good = [box for box in entry.boxes if max(box.corners) <= 3]
        if len(good) == len(entry.boxes):
            continue
        wild += len(entry.boxes) - len(good)
        if wild > total / 10 or (not good and len(entry.boxes) > 1):
            raise UserError(
                f"{entry.label_file}: the labels are not normalised; "
                "divide x and w by the image's width, y and h by its height"
            )
        for _ in range(len(entry.boxes) - len(good)):
            tree.report(entry.label_file, "box dropped", "its numbers are not between 0 and 1")
        entry.boxes[:] = good


YOLO = Reader("YOLO", ".txt", None, lambda tree, _: read_yolo(tree, find_descriptor(tree)))
