"""A dataset's folder as the readers see it, with a record of everything they relied on."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_text
from nas_mask.data.dataset import DATASET_FILE, Problem
from nas_mask.data.images import IMAGE_SUFFIXES
from nas_mask.data.readers.listing import HEAD_BYTES, split_named

MAX_FILES = 5_000_000
MAX_DEPTH = 32
USUAL_FOLDERS = {"images", "jpegimages", "labels", "annotations"}
VIDEO_SUFFIXES = (
    ".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts",
    ".webm", ".wmv",
)  # fmt: skip
_BEFORE_TEXT = b"\xef\xbb\xbf\xff\xfe \t\r\n"
_UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8})(?:-|__)")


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


def loose_name(path: str) -> str:
    """A stem without what a web tool does to it: escapes, an upload's prefix, spaces and case."""
    name = stem(unquote(path.rpartition("/")[2]).replace("\\", "/"))
    return re.sub(r"[^\w.-]", "", "_".join(_UPLOAD_PREFIX.sub("", name).split())).lower() or name


def are_other_uploads(path: str, other: str) -> bool:
    """Two uploads of one name to Label Studio are different images, each with its own prefix."""
    prefixes = [_UPLOAD_PREFIX.match(name.rpartition("/")[2]) for name in (path, other)]
    return len({prefix[1] for prefix in prefixes if prefix}) == 2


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
        self.reread: set[str] = set()  # images that versions up to 0.3 misread or passed over
        self.witnesses: dict[str, int] = {}
        self._walked: set[str] = set()
        self._indexes: dict[Callable[[str], str], tuple[int, dict[str, list[str]]]] = {}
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

    def images_by(self, key: Callable[[str], str]) -> dict[str, list[str]]:
        """The images under each `key` of their paths. Kept, and extended as folders are walked."""
        seen, index = self._indexes.get(key, (0, {}))
        for path in filter(is_image, self.files[seen:]):
            index.setdefault(key(path), []).append(path)
        self._indexes[key] = len(self.files), index
        return index

    def head(self, path: str) -> bytes:
        """A file's first bytes, after any byte-order mark and blank space.

        Zeros are left out, so that UTF-16 is recognised and refused.
        """
        try:
            with open(self.witness(path), "rb") as file:
                return file.read(HEAD_BYTES).replace(b"\0", b"").lstrip(_BEFORE_TEXT)
        except OSError as error:
            raise UserError(f"{path}: cannot be read ({error.strerror})") from error

    def lines(self, path: str) -> list[str]:
        stripped = (line.strip() for line in read_text(self.witness(path)).splitlines())
        return [line for line in stripped if line]

    def relative(self, path: str) -> str:
        inside = path.removeprefix(self.root + "/")
        return inside if inside != path else os.path.relpath(path, self.root)

    def report(self, path: str, kind: str, problem: str) -> None:
        self.problems.append(Problem.of(self.relative(path), kind, problem))
