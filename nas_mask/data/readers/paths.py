"""Finds paths again that were written on another machine."""

import os
import re
from contextlib import suppress
from urllib.parse import unquote

from nas_mask.data.readers.listing import split_named
from nas_mask.data.readers.tree import (
    Tree,
    are_other_uploads,
    folder_of,
    is_image,
    loose_name,
    nearest,
    only,
    stem,
)


def locate(tree: Tree, written: str, source: str) -> str | None:
    """The file or folder that `source` means by `written`, under its folder or the parent."""
    written = written.strip().replace("\\", "/")
    home = folder_of(source)
    literal = os.path.normpath(os.path.join(home, os.path.expanduser(written)))
    climbs = written.startswith("..")
    if tree.exists(literal) and not climbs:
        return literal
    parts = [part for part in written.split("/") if not re.fullmatch(r"\.{0,2}|\w:", part)]
    # A tail without the split's name could be any split's folder.
    named = [place for place, part in enumerate(parts) if split_named(part)]
    for start in range(named[-1] + 1 if named else len(parts)):
        places = [os.path.join(base, *parts[start:]) for base in (home, folder_of(home))]
        found = {os.path.realpath(p): p for p in (literal, *places) if tree.exists(p)}
        if found:
            place = only(list(found.values()), source, f"'{written}'")
            if place != literal:
                tree.report(source, "re-rooted path", f"'{written}' is {tree.relative(place)}")
            return place
    return literal if tree.exists(literal) else None


def find_file(tree: Tree, written: str, source: str) -> str | None:
    """The one file with that name near `source`, for when no tail of its path leads to it."""
    name, home = written.strip().replace("\\", "/").rpartition("/")[2], folder_of(source)
    found = [path for path in tree.files if path.endswith("/" + name)]
    # Beside a folder with images lie other datasets; beside a `cfg` folder lies the rest of one.
    if not found and not tree.images():
        with suppress(OSError):
            beside = sorted(entry.path for entry in os.scandir(tree.witness(folder_of(home))))
            found = [path for folder in beside if os.path.isfile(path := f"{folder}/{name}")]
        if len(found) == 1:
            tree.walk(folder_of(home))
    if not found:
        return None
    place = only(nearest(source, found), source, f"'{written}'")
    tree.report(source, "re-rooted path", f"'{written}' is {tree.relative(place)}")
    return place


def listed_images(
    tree: Tree, written: list[str], source: str, subset: str | None = None
) -> list[str | None]:
    """The image for each path or bare stem in a list; None where there is none.

    `subset`, or else the list's own name, tells train2017/1.jpg from val2017/1.jpg.
    """
    origin = f"{folder_of(source)}/{subset or split_named(stem(source)) or '-'}"
    names = [line.replace("\\", "/") for line in written]
    known = tree.images_by(stem)
    names = [
        unquote(n).replace("\\", "/") if "%" in n and _stem(n) not in known else n for n in names
    ]
    folders = {}
    for folder in dict.fromkeys(folder_of(name) for name in names if "/" in name):
        folders[folder] = locate(tree, folder, source) if folder else None
        if place := folders[folder]:
            walk_with_labels(tree, place)
    images, paths = tree.images_by(stem), tree.images_by(str)
    found: list[str | None] = []
    for name in names:
        candidates, place = images.get(_stem(name), []), folders.get(folder_of(name))
        if not candidates:
            candidates = tree.images_by(loose_name).get(loose_name(_stem(name) + "."), [])
            candidates = [c for c in candidates if not are_other_uploads(c, name)]
            tree.reread.update(candidates)
        if place and (direct := paths.get(f"{place}/{os.path.basename(name)}")):
            candidates = direct
        elif len(candidates) > 1 or place:
            exact = [path for path in candidates if path.endswith("/" + os.path.basename(name))]
            candidates = exact or candidates
            inside = [path for path in candidates if folder_of(path) == place]
            whole = [path for path in candidates if path.endswith("/" + name.removeprefix("./"))]
            candidates = inside or nearest(
                f"{origin}/{name}", whole if place else whole or candidates
            )
        found.append(only(candidates, source, f"'{name}'") if candidates else None)
    tree.reread.update(f for f, line in zip(found, written, strict=True) if f and "%" in line)
    if any(found) and (moved := [f for f, place in folders.items() if place is None]):
        tree.report(source, "re-rooted path", f"images in '{moved[0]}' were found by name")
    return found


def _stem(name: str) -> str:
    return stem(name if is_image(name) else name + ".")


def walk_with_labels(tree: Tree, folder: str) -> None:
    """Adds an image folder outside the root, and the `labels` folder that mirrors it."""
    tree.walk(folder)
    mirrored = re.fullmatch(r"(.*)/(?:images|JPEGImages)((?:/.*)?)", folder)
    if mirrored:
        tree.walk(f"{mirrored[1]}/labels{mirrored[2]}")


def read_list(
    tree: Tree, source: str, lines: list[str] | None = None, subset: str | None = None
) -> list[str]:
    """The images that a file lists: on all of its lines, or on those given."""
    lines = tree.lines(source) if lines is None else lines
    found = listed_images(tree, lines, source, subset)
    for line, image in zip(lines, found, strict=True):
        if image is None:
            tree.report(source, "missing image", f"'{line}' is listed but not on disk")
    return list(dict.fromkeys(filter(None, found)))
