"""A CSV table with a row per box, as Roboflow exports it for TensorFlow and RetinaNet."""

import csv
import io
import re
from collections.abc import Iterator

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_text
from nas_mask.data.images import IMAGE_SUFFIXES
from nas_mask.data.readers.listing import Box, Entry, Listing, Reader, class_name, listing_of
from nas_mask.data.readers.manifests import Record, Splits, read_manifests
from nas_mask.data.readers.tree import Tree, folder_of, is_image

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# A column -> what a header may call it, best first.
_HEADINGS = {
    "filename": ("filename", "imagepath", "imagename", "image", "file", "path", "imageid"),
    "class": ("class", "classname", "label", "labelname", "category", "name", "classid"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "split": ("split", "subset"),
}
_WITHOUT_HEADER = {
    6: ("filename", *_CORNERS, "class"),
    8: ("filename", "width", "height", "class", *_CORNERS),
}
_SUFFIXES = "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)
# The first cell that only a table of boxes has, and the delimiter after it.
_FIRST_CELL = rf"""(?i)(?:\b(?:x[ _-]?min|x1)|\.(?:{_SUFFIXES}))[ "'*:]*([,;\t|])"""
_HAS_BOXES = re.compile(rb"""(?i)\by[ _-]?max\b|(?:[,;\t|][ "]*-?\d[\d.e+]*[ "]*){4}""")


def _claims(head: bytes) -> bool:
    return bool(re.search(_FIRST_CELL.encode(), head) and _HAS_BOXES.search(head))


def _read(tree: Tree, paths: list[str]) -> Listing:
    splits = read_manifests(tree, paths, CSV.title, _records)
    _add_unlisted(tree, splits)
    return listing_of("csv", splits)


def _add_unlisted(tree: Tree, splits: Splits) -> None:
    """Roboflow gives a background no row. In other tables, no row may mean not yet labelled."""
    listed = {entry.image for entries in splits.values() for entry in entries}
    folders = {folder_of(e.image): (role, e.label_file) for role in splits for e in splits[role]}
    for image in tree.images():
        if image not in listed and (found := folders.get(folder_of(image))):
            is_background = found[1] == f"{folder_of(image)}/_annotations.csv"
            result = "read as background" if is_background else "skipped"
            tree.report(image, "image without label", result)
            if is_background:
                splits[found[0]].append(Entry(image, found[1], []))


def _records(tree: Tree, path: str) -> Iterator[Record]:
    records: dict[tuple[str, str], Entry] = {}
    for line, row in _rows(tree, path):
        try:
            if not row["filename"]:
                raise ValueError("a row names no image")
            if (key := (" ".join(row["filename"].split()), row.get("split", ""))) not in records:
                size = None
                if row.get("width") and row.get("height"):
                    size = _number(row["width"]), _number(row["height"])
                records[key] = Entry(row["filename"], path, [], size)
            if any(row[corner] for corner in _CORNERS):
                left, top, right, bottom = (_number(row[corner]) for corner in _CORNERS)
                records[key].boxes.append(Box(class_name(row["class"]), (left, top, right, bottom)))
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}") from error
    in_shares = all(max(box.corners) < 1.5 for entry in records.values() for box in entry.boxes)
    for (_, subset), entry in records.items():
        yield Record(entry._replace(normalised=in_shares), subset)


def _number(cell: str) -> float:
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
        raise ValueError(f"'{cell}' may be thousands or a fraction; write it with no comma")
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise ValueError(f"expected a number, not '{cell[:40]}'") from None


def _rows(tree: Tree, path: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line and cells by column. Titles above the table, and empty rows, are passed."""
    text = read_text(tree.witness(path))
    first = re.search(_FIRST_CELL, text)
    delimiter = first[1] if first else ","
    table = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    columns: dict[str, int] = {}
    try:
        for cells in ([cell.strip() for cell in row] for row in table):
            if not any(cells):
                continue
            if not any(map(is_image, cells)) and (header := _header(cells)):
                columns = header
                continue
            columns = columns or _without_header(cells, f"{path}, line {table.line_num}")
            if columns:
                cells += [""] * (max(columns.values()) + 1 - len(cells))
                yield table.line_num, {name: cells[place] for name, place in columns.items()}
    except csv.Error as error:
        raise UserError(f"{path}, line {table.line_num}: is not valid CSV ({error})") from error
    if not columns:
        raise _unknown_columns(path)


def _header(cells: list[str]) -> dict[str, int] | None:
    plain = [re.sub(r"\(.*|[\W_]", "", cell).lower() for cell in cells]
    columns: dict[str, int] = {}
    for column, headings in _HEADINGS.items():
        if heading := next((heading for heading in headings if heading in plain), None):
            if plain.count(heading) > 1:
                raise ValueError(f"two columns are called '{heading}'")
            columns[column] = plain.index(heading)
    if {"filename", "class", *_CORNERS} <= columns.keys():
        return columns
    if len(columns) > 2:
        lacking = [column for column in ("filename", "class", *_CORNERS) if column not in columns]
        raise ValueError(f"its header has no column for {', '.join(lacking)}")
    return None


def _without_header(cells: list[str], where: str) -> dict[str, int]:
    """The columns that a first row of data implies; none for a title."""
    if not any(map(is_image, cells)):
        return {}
    filled = max(place for place, cell in enumerate(cells) if cell) + 1
    names = _WITHOUT_HEADER.get(filled if filled > 3 else len(cells))
    if not names or not is_image(cells[0]):
        raise _unknown_columns(where)
    return {name: place for place, name in enumerate(names)}


def _unknown_columns(where: str) -> UserError:
    return UserError(
        f"{where}: its columns are not known; add a header with filename, class, xmin, ymin, xmax "
        "and ymax"
    )


CSV = Reader("CSV", ".csv", _claims, _read)
