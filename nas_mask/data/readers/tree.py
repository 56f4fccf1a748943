"""A dataset's folder as the readers see it, with a record of everything they relied on."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_text
from nas_mask.data.dataset import DATASET_FILE, Problem
from nas_mask.data.images import IMAGE_SUFFIXES
from nas_mask.data.readers.listing import split_named

MAX_FILES = 5_000_000
MAX_DEPTH = 32
USUAL_FOLDERS = {"images", "jpegimages", "labels", "annotations"}


def stamp(path: str) -> int:
    """Changes when the file does, even if its size and modification time are put back."""
    try:
        status = os.stat(path)
    except OSError:
        return 0
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))


def stem(path: str) -> str:
    # macOS and Linux spell accented letters differently.
    return unicodedata.normalize("NFC", path.rpartition("/")[2].rpartition(".")[0])


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def by_stem(paths: Iterable[str]) -> dict[str, list[str]]:
    grouped = defaultdict(list)
    for path in paths:
        grouped[stem(path)].append(path)
    return dict(grouped)


@lru_cache(maxsize=65536)
def _kinship(folder: str, other: str) -> tuple[int, bool, int, bool]:
    parts, other_parts = folder.split("/"), other.split("/")
    shared = len(os.path.commonpath([folder or "/", other or "/"]).split("/"))
    own, others = (
        {split_named(part) or part.lower() for part in path[shared:]}
        for path in (parts, other_parts)
    )
    differing = (own ^ others) - USUAL_FOLDERS
    return shared, bool(own & others), -len(differing), bool(others & USUAL_FOLDERS)


def nearest(path: str, candidates: Sequence[str]) -> list[str]:
    """The candidates whose folders are closest kin to that of `path`; several if they tie."""
    if len(candidates) < 2:
        return list(candidates)
    scores = [_kinship(folder_of(path), folder_of(candidate)) for candidate in candidates]
    best = max(scores)
    return [found for found, score in zip(candidates, scores, strict=True) if score == best]


def only(found: Sequence[str], source: str, wanted: str) -> str:
    if len(found) > 1:
        raise UserError(
            f"{source}: {wanted} could be {found[0]} or {found[1]}; remove or rename one of them"
        )
    return found[0]


class Tree:
    """All visible files below `root`, and below any other folder that a descriptor names."""

    def __init__(self, root: Path) -> None:
        self.root = str(root)
        self.files: list[str] = []
        self.problems: list[Problem] = []
        self.witnesses: dict[str, int] = {}
        self._walked: set[str] = set()
        self.walk(self.root)

    def walk(self, folder: str, ancestors: tuple[str, ...] = ()) -> None:
        real = os.path.realpath(folder)
        if folder in self._walked or real in ancestors or not self.exists(folder):
            return
        self._walked.add(folder)
        if len(ancestors) > MAX_DEPTH or len(self.files) > MAX_FILES:
            raise UserError(
                f"{self.root}: is past the limit of {MAX_FILES:,} files or {MAX_DEPTH} levels"
            )
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            self.report(folder, "unreadable folder", f"skipped: {error.strerror}")
            return
        if ancestors and any(entry.name == DATASET_FILE for entry in entries):
            del self.witnesses[folder]  # a run that lies in the dataset is no part of it
            return
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                self.walk(entry.path, (*ancestors, real))
            elif entry.is_file():
                self.files.append(entry.path)

    def witness(self, path: str) -> str:
        """Notes the state of a file that is about to be read."""
        if path not in self.witnesses:
            self.witnesses[path] = stamp(path)
        return path

    def exists(self, path: str) -> bool:
        return self.witnesses[self.witness(path)] != 0

    def ending(self, *suffixes: str) -> list[str]:
        return [path for path in self.files if path.lower().endswith(suffixes)]

    def images(self) -> list[str]:
        return self.ending(*IMAGE_SUFFIXES)

    def lines(self, path: str) -> list[str]:
        stripped = (line.strip() for line in read_text(self.witness(path)).splitlines())
        return [line for line in stripped if line]

    def relative(self, path: str) -> str:
        inside = path.removeprefix(self.root + "/")
        return inside if inside != path else os.path.relpath(path, self.root)

    def report(self, path: str, kind: str, problem: str) -> None:
        self.problems.append(Problem(self.relative(path), kind, f"{kind}: {problem}"))

    def pair(self, label_files: Iterable[str]) -> tuple[dict[str, str], list[str]]:
        """Pairs by stem. Returns each image's label file, and the label files without an image."""
        images = by_stem(self.images())
        chosen: dict[str, list[str]] = {}
        suitors = defaultdict(list)
        orphans = []
        for label_file in label_files:
            name = stem(label_file)
            chosen[label_file] = nearest(label_file, images.get(name) or images.get(stem(name), []))
            if not chosen[label_file]:
                orphans.append(label_file)
            for image in chosen[label_file]:
                suitors[image].append(label_file)
        pairs = {}
        for image, candidates in suitors.items():
            pairs[image] = only(nearest(image, candidates), image, "its label file")
            only(chosen[pairs[image]], pairs[image], "its image")
        return pairs, orphans
