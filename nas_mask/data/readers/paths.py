"""Finds paths again that were written on another machine."""

import os
import re

from nas_mask.data.readers.listing import split_named
from nas_mask.data.readers.tree import Tree, by_stem, folder_of, is_image, nearest, only, stem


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


def listed_images(tree: Tree, written: list[str], source: str) -> list[str | None]:
    """The image for each path or bare stem in a list; None where there is none."""
    names = [line.replace("\\", "/") for line in written]
    folders = {}
    for folder in dict.fromkeys(folder_of(name) for name in names if "/" in name):
        folders[folder] = locate(tree, folder, source)
        if place := folders[folder]:
            walk_with_labels(tree, place)
    images = by_stem(tree.images())
    found: list[str | None] = []
    for name in names:
        candidates = images.get(stem(name if is_image(name) else name + "."), [])
        place = folders.get(folder_of(name))
        if len(candidates) > 1 or place:
            exact = [path for path in candidates if path.endswith("/" + os.path.basename(name))]
            candidates = exact or candidates
            inside = [path for path in candidates if folder_of(path) == place]
            # A list's own name tells train2017/1.jpg from val2017/1.jpg.
            origin = f"{folder_of(source)}/{split_named(stem(source)) or '-'}/{name}"
            tail = "/" + name.removeprefix("./")
            whole = [path for path in candidates if path.endswith(tail)]
            candidates = inside or nearest(origin, whole if place else whole or candidates)
        found.append(only(candidates, source, f"'{name}'") if candidates else None)
    if moved := [f for f, place in folders.items() if place is None and any(found)]:
        tree.report(source, "re-rooted path", f"images in '{moved[0]}' were found by name")
    return found


def walk_with_labels(tree: Tree, folder: str) -> None:
    """Adds an image folder outside the root, and the `labels` folder that mirrors it."""
    tree.walk(folder)
    mirrored = re.fullmatch(r"(.*)/(?:images|JPEGImages)((?:/.*)?)", folder)
    if mirrored:
        tree.walk(f"{mirrored[1]}/labels{mirrored[2]}")


def read_list(tree: Tree, source: str) -> list[str]:
    lines = tree.lines(source)
    found = listed_images(tree, lines, source)
    for line, image in zip(lines, found, strict=True):
        if image is None:
            tree.report(source, "missing image", f"'{line}' is listed but not on disk")
    return list(dict.fromkeys(filter(None, found)))
