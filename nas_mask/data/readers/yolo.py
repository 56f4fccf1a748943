"""YOLO and Darknet labels: one text file per image, a row per box or polygon."""

from nas_mask.base.errors import UserError
from nas_mask.base.files import MIB, read_text
from nas_mask.data.readers.descriptor import Descriptor
from nas_mask.data.readers.layout import find_splits
from nas_mask.data.readers.listing import Box, Entry, Listing, split_named
from nas_mask.data.readers.tree import Tree, folder_of, stem

MAX_LABEL_BYTES = 16 * MIB
MAX_CLASSES = 10_000
_NAME_FILES = (".names", "/classes.txt", "/_darknet.labels")


def read_yolo(tree: Tree, descriptor: Descriptor | None = None) -> Listing:
    labelled, orphans = tree.pair(tree.ending(".txt"))
    images = descriptor.splits if descriptor else find_splits(tree, labelled)
    names = (descriptor.classes if descriptor else None) or _names_on_disk(tree)
    splits: dict[str, list[Entry]] = {}
    for split, members in images.items():
        if not any(image in labelled for image in members):
            tree.report(members[0], "split without labels", f"'{split}' is not read")
            continue
        splits[split] = [_entry(tree, image, labelled.get(image), names) for image in members]
    entries = [entry for members in splits.values() for entry in members]
    _refuse_pixels(tree, entries)
    label_folders = {folder_of(entry.label_file) for entry in entries if entry.boxes}
    for orphan in orphans:
        if folder_of(orphan) in label_folders and not _is_side_file(orphan):
            tree.report(orphan, "label without image", "skipped")
    if names is None:
        highest = max((int(box.name) for entry in entries for box in entry.boxes), default=-1)
        names = [str(number) for number in range(highest + 1)]
    label_format = descriptor.format if descriptor else "yolo"
    return Listing(label_format, list(dict.fromkeys(names)), splits, normalised=True)


def _is_side_file(path: str) -> bool:
    name = stem(path).lower()
    return name.startswith(("classes", "readme")) or (name.isalpha() and bool(split_named(name)))


def _names_on_disk(tree: Tree) -> list[str] | None:
    found = {tuple(tree.lines(path)): path for path in tree.ending(*_NAME_FILES)}
    if len(found) > 1:
        raise UserError(f"{' and '.join(found.values())} name different classes; keep one")
    return list(next(iter(found), ())) or None


def _entry(tree: Tree, image: str, path: str | None, names: list[str] | None) -> Entry:
    if path is None:
        tree.report(image, "image without label", "read as background")
        return Entry(image, image, [])
    boxes = []
    for number, line in enumerate(read_text(tree.witness(path), MAX_LABEL_BYTES).splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                boxes.append(_box(words, names))
            except ValueError as error:
                raise UserError(f"{path}, line {number}: {error}") from error
    return Entry(image, path, boxes)


def _box(words: list[str], names: list[str] | None) -> Box:
    try:
        label, *numbers = map(float, words)
    except ValueError:
        raise ValueError(f"expected numbers between spaces, not '{' '.join(words)[:60]}'") from None
    limit = len(names) if names else MAX_CLASSES
    if not (label.is_integer() and 0 <= label < limit):
        raise ValueError(f"class {words[0]} is not one of 0 to {limit - 1}")
    name = names[int(label)] if names else str(int(label))
    if len(numbers) == 4:
        x, y, width, height = numbers
        return Box(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError(f"{len(words)} values are neither a box (class x y w h) nor a polygon")
    xs, ys = numbers[::2], numbers[1::2]
    return Box(name, (min(xs), min(ys), max(xs), max(ys)))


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
