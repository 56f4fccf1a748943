"""Pairs images with label files of the same name, for formats that have one file an image."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from nas_mask.data.readers.layout import find_splits, folder_split
from nas_mask.data.readers.listing import Entry, Listing, listing_of
from nas_mask.data.readers.tree import (
    Tree,
    are_other_uploads,
    folder_of,
    loose_name,
    nearest,
    only,
    stem,
)


class Pairing(NamedTuple):
    labels: dict[str, str]  # image -> its label file
    orphans: list[str]  # label files without an image


def pair(tree: Tree, label_files: Iterable[str]) -> Pairing:
    images = tree.images_by(stem)
    chosen: dict[str, list[str]] = {}
    for file in label_files:
        chosen[file] = nearest(file, images.get(stem(file)) or images.get(stem(stem(file)), []))
    taken = {image for found in chosen.values() for image in found}
    for file in [file for file, found in chosen.items() if not found]:
        alike = tree.images_by(loose_name).get(loose_name(file), [])
        chosen[file] = nearest(
            file, [i for i in alike if i not in taken and not are_other_uploads(i, file)]
        )
    suitors = defaultdict(list)
    for file, found in chosen.items():
        for image in found:
            suitors[image].append(file)
    labels = {i: only(nearest(i, files), i, "its label file") for i, files in suitors.items()}
    orphans = [file for file, found in chosen.items() if not found]
    outdone = {folder_of(f) for i, files in suitors.items() for f in files if f != labels[i]}
    stale = _stale(tree, labels, outdone)
    orphans += dict.fromkeys(labels.pop(image) for image in stale)
    for file in labels.values():
        only(chosen[file], file, "its image")
    tree.reread.update(stale, labels.keys() - taken)
    return Pairing(labels, orphans)


def _stale(tree: Tree, labels: dict[str, str], outdone: set[str]) -> list[str]:
    """Images whose label file lies with another folder's labels, and only shares their name.

    `outdone` are the folders with a label file that a nearer one was preferred to.
    """
    links = Counter((folder_of(image), folder_of(file)) for image, file in labels.items())
    sizes = Counter(map(folder_of, tree.images()))
    label_folders, image_folders = defaultdict(list), defaultdict(list)
    for here, there in links:
        label_folders[here].append(there + "/")
        image_folders[there].append(here + "/")
    best_labels = {here: set(nearest(here + "/", f)) for here, f in label_folders.items()}
    best_images = {there: set(nearest(there + "/", f)) for there, f in image_folders.items()}
    wrong = set()
    for (here, there), count in links.items():
        has_nearer_images = here + "/" not in best_images[there]
        if there + "/" not in best_labels[here]:
            is_wrong = has_nearer_images or there in outdone
        else:  # a split of backgrounds has no label folder of its own
            roles = {folder_split(tree, here), folder_split(tree, there)} - {None}
            is_wrong = has_nearer_images and len(roles) == 2 and count < sizes[here] / 2
        if is_wrong:
            wrong.add((here, there))
    return [i for i, file in labels.items() if (folder_of(i), folder_of(file)) in wrong]


def read_paired(
    tree: Tree, pairing: Pairing, label_format: str, parse: Callable[[Tree, str, str], Entry]
) -> Listing:
    """`parse` takes an image and its label file. An image without one is not yet labelled."""
    for orphan in pairing.orphans:
        tree.report(orphan, "label without image", "skipped")
    splits: dict[str, list[Entry]] = defaultdict(list)
    for name, images in find_splits(tree, pairing.labels).items():
        for image in images:
            if image in pairing.labels:
                splits[name].append(parse(tree, image, pairing.labels[image]))
            else:
                tree.report(image, "image without label", "skipped")
    return listing_of(label_format, dict(splits))
