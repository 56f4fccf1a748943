"""What the formats share in which one file labels many images: splits, and finding the images."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from nas_mask.base.errors import UserError
from nas_mask.data.readers.layout import DEFAULT_SUBSET, folder_split
from nas_mask.data.readers.listing import Entry, parsing, split_named
from nas_mask.data.readers.paths import listed_images
from nas_mask.data.readers.tree import Tree, folder_of, stem

Splits = dict[str, list[Entry]]


class Record(NamedTuple):
    """An image as a file lists it. The entry's `image` is still the name as written."""

    entry: Entry
    subset: str = ""


def read_manifests(
    tree: Tree,
    paths: list[str],
    title: str,
    parse: Callable[[Tree, str], Iterable[Record]],
    split_by_folders: bool = True,
) -> Splits:
    """With `split_by_folders`, an image's folder gives its split where its label file does not."""
    found: dict[str, list[tuple[str | None, Entry]]] = {}
    for path in paths:
        with parsing(path, title):
            records = list(parse(tree, path))
            if any(record.entry.boxes for record in records) or _is_of_one_image(tree, path):
                found[path] = _locate(tree, path, records, split_by_folders)
            else:
                tree.report(path, "split without labels", "not read, as it has no box")
    has_splits = any(role not in (None, DEFAULT_SUBSET) for f in found.values() for role, _ in f)
    splits: Splits = defaultdict(list)
    for path, entries in found.items():
        roles = {role for role, _ in entries}
        if has_splits and None in roles:
            tree.report(path, "in no split", "not read" if len(roles) == 1 else "read in part")
        if has_splits and DEFAULT_SUBSET in roles:
            tree.report(path, "default subset", "read as part of train")
        for role, entry in entries:
            if not has_splits:
                splits["all"].append(entry)
            elif role == DEFAULT_SUBSET:
                splits["train"].append(entry)
                tree.reread.add(entry.image)
            elif role:
                splits[role].append(entry)
    return {role: _once_each(tree, _own(tree, role, splits)) for role in splits}


def named_split(tree: Tree, path: str) -> str | None:
    """The split that a label file's name or folder gives."""
    name = "" if _is_of_one_image(tree, path) else stem(path)
    role = split_named(name) or folder_split(tree, folder_of(path))
    return role or (DEFAULT_SUBSET if name.lower().endswith(DEFAULT_SUBSET) else None)


def _is_of_one_image(tree: Tree, path: str) -> bool:
    return stem(path) in tree.images_by(stem)


def _locate(
    tree: Tree, path: str, records: list[Record], split_by_folders: bool
) -> list[tuple[str | None, Entry]]:
    subsets, entries, own_role = defaultdict(list), [], named_split(tree, path)
    for record in records:
        subsets[record.subset].append(record.entry)
    for subset, listed in subsets.items():
        # CVAT calls a subset's file `instances_NAME.json`, and its folder `images/NAME`.
        hint = subset or split_named(stem(path)) or stem(path).partition("_")[2]
        places = listed_images(tree, [entry.image.strip() for entry in listed], path, hint)
        exact = {p for e, p in zip(listed, places, strict=True) if p and p.endswith("/" + e.image)}
        for entry, place in zip(listed, places, strict=True):
            is_exact = place is not None and place.endswith("/" + entry.image)
            if place is None or (place in exact and not is_exact):
                tree.reread.update(filter(None, [place]))
                tree.report(path, "missing image", f"'{entry.image}' is not on disk")
                continue
            role = split_named(subset) or own_role
            if split_by_folders and role in (None, DEFAULT_SUBSET):
                role = folder_split(tree, folder_of(place)) or role
            role = role or (DEFAULT_SUBSET if subset == DEFAULT_SUBSET else None)
            entries.append((role, entry._replace(image=place)))
    return entries


def _own(tree: Tree, role: str, splits: Splits) -> list[Entry]:
    """Without the labels whose image is gone, and which found its namesake in another split."""
    entries = splits[role]
    homes = [folder_split(tree, folder_of(entry.image)) for entry in entries]
    if role not in homes or set(homes) <= {role, None}:
        return entries
    listed = {(name, entry.image) for name, members in splits.items() for entry in members}
    kept = []
    for entry, home in zip(entries, homes, strict=True):
        lies_apart = folder_split(tree, folder_of(entry.label_file)) == role
        if home in (role, None) or not (lies_apart or (home, entry.image) in listed):
            kept.append(entry)
        else:
            tree.reread.add(entry.image)
            cause = f"{tree.relative(entry.label_file)} names it, but it lies in {home}"
            tree.report(entry.image, "label of another split", f"not read for {role}: {cause}")
    return kept


def _once_each(tree: Tree, entries: list[Entry]) -> list[Entry]:
    by_image = defaultdict(list)
    for entry in entries:
        by_image[entry.image].append(entry)
    kept = []
    for image, (first, *others) in by_image.items():
        if not others:
            kept.append(first)
            continue
        if other := next((e.label_file for e in others if e.label_file != first.label_file), None):
            raise UserError(
                f"{first.label_file} and {other} label the same images; name one of them"
            )
        versions = {frozenset(entry.boxes): entry for entry in (first, *others) if entry.boxes}
        tree.reread.add(image)
        where = tree.relative(first.label_file)
        if len(versions) > 1:
            tree.report(image, "image listed twice", f"skipped, as its entries in {where} disagree")
        else:
            tree.report(image, "image listed twice", f"read once from {where}")
            kept.append(next(iter(versions.values()), first))
    return kept
