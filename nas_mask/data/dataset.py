"""The one value that every reader yields."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.files import write_bytes
from nas_mask.data.shape import InputShape

# How a box counts in scoring: a detection on a difficult or crowd box is neither hit nor miss.
COUNTED, DIFFICULT, CROWD = 0, 1, 2
THUMBNAIL_SIDE = 16
DATASET_FILE = "dataset.npz"  # in the folder of every run and training
SPLIT_ORDER = ("train", "val", "test", "all")  # the splits that a dataset can have on disk
UNKNOWN_SPLIT = -1
_PER_IMAGE = ("sizes", "digests", "thumbnails", "sources", "given_splits", "coco_ids")


class Problem(NamedTuple):
    file: str
    kind: str
    problem: str

    @classmethod
    def of(cls, file: str, kind: str, cause: str) -> Self:
        return cls(file, kind, f"{kind}: {cause}")


class Truth(NamedTuple):
    """One image's objects."""

    boxes: np.ndarray
    labels: np.ndarray
    standing: np.ndarray


def spans(starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of the `chosen` images: its place in `chosen`, and its own index."""
    counts = starts[chosen + 1] - starts[chosen]
    owner = np.repeat(np.arange(len(chosen)), counts)
    first = np.cumsum(counts) - counts
    return owner, starts[chosen][owner] + np.arange(len(owner)) - first[owner]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images and boxes in columns, so that 50,000 of them load and sample without a loop."""

    root: Path
    format: str
    classes: tuple[str, ...]
    files: tuple[str, ...]  # relative to root; with several sources, "source name/path within it"
    problems: tuple[Problem, ...]
    splits: Mapping[str, np.ndarray]  # name -> image indices
    sizes: np.ndarray  # [images, 2] upright width, height
    digests: np.ndarray  # [images] hash of the file's bytes
    thumbnails: np.ndarray  # [images, 256] grey
    starts: np.ndarray  # [images + 1] where each image's boxes begin
    boxes: np.ndarray  # [boxes, 4] corners in pixels
    labels: np.ndarray  # [boxes]
    standing: np.ndarray  # [boxes] COUNTED, DIFFICULT or CROWD
    sources: np.ndarray  # [images] which of several datasets it came from
    source_classes: np.ndarray  # [sources, classes] whether that source labels that class
    given_splits: np.ndarray  # [images] its split on disk, as a place in SPLIT_ORDER
    coco_ids: np.ndarray  # [images] "" or JSON: its id, and its place in `coco_categories`
    coco_categories: tuple[dict[str, int | str], ...] = ()  # each COCO file's id of each class
    reread: tuple[str, ...] = ()  # files that versions up to 0.3 misread, or passed over
    folders: tuple[str, ...] = ()  # each source's, if there are several

    def path(self, image: int) -> Path:
        folder = Path(self.folders[self.sources[image]]) if self.folders else self.root
        return folder / self.own_names[image]

    @cached_property
    def own_names(self) -> tuple[str, ...]:
        """Each file's path within its own source."""
        return tuple(file.partition("/")[2] for file in self.files) if self.folders else self.files

    @property
    def place(self) -> tuple[str, ...]:
        """Where the files lie on this machine, as text that `at` takes."""
        return (str(self.root), *self.folders)

    def at(self, place: Sequence[str]) -> Self:
        return replace(self, root=Path(place[0]), folders=tuple(place[1:]))

    def moved_to(self, now: "Dataset") -> Self:
        """This stored dataset, with its own splits and boxes, where `now` was found."""
        return self.at(now.place)

    def labelled(self, images: np.ndarray | int) -> np.ndarray:
        """[images, classes] whether the image's source labels the class.

        Where it does not, such objects may be there without a box: they are no background, and
        a detection of one is neither hit nor miss.
        """
        return self.source_classes[self.sources[images]]

    def truth(self, image: int) -> Truth:
        rows = slice(self.starts[image], self.starts[image + 1])
        return Truth(self.boxes[rows], self.labels[rows], self.standing[rows])

    def split(self, name: str) -> np.ndarray:
        if name not in self.splits:
            raise UserError(f"{self.root}: has no '{name}' split, only {', '.join(self.splits)}")
        return self.splits[name]

    def class_counts(self, images: np.ndarray) -> np.ndarray:
        rows = spans(self.starts, images)[1]
        return np.bincount(self.labels[rows], minlength=len(self.classes))

    def box_shapes(self, images: np.ndarray, size: InputShape) -> np.ndarray:
        """Widths and heights of the boxes in `images`, as a network of input `size` sees them."""
        owner, rows = spans(self.starts, images)
        scale = (size / self.sizes[images]).min(axis=1)
        return (self.boxes[rows, 2:] - self.boxes[rows, :2]) * scale[owner, None]

    def subset(self, images: np.ndarray) -> Self:
        """Those images alone, as the split `all`."""
        owner, rows = spans(self.starts, images)
        return replace(
            self,
            files=tuple(self.files[image] for image in images),
            splits={"all": np.arange(len(images))},
            starts=np.searchsorted(owner, np.arange(len(images) + 1)),
            **{name: getattr(self, name)[images] for name in _PER_IMAGE},
            **{name: getattr(self, name)[rows] for name in ("boxes", "labels", "standing")},
        )

    def differences(self, now: "Dataset") -> list[str]:
        """Words what has changed on disk since this was stored, for a refusal to resume.

        The splits that we make do not count: a stored dataset keeps its own.
        """
        from nas_mask.data.changes import first_change

        change = first_change(self, now)
        return [f"the data changed: {change}"] if change else []

    def with_problems(self, problems: Sequence[Problem]) -> Self:
        return replace(self, problems=(*self.problems, *problems))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any pixel, box, class or split, but not when the folder moves."""
        summary = hashlib.sha256(json.dumps([self.classes, sorted(self.splits)]).encode())
        splits = [self.splits[name] for name in sorted(self.splits)]
        for column in (self.digests, self.starts, self.boxes, self.labels, self.standing, *splits):
            summary.update(column.tobytes() + b"|")
        return summary.hexdigest()[:16]

    def save(self, path: Path) -> None:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        columns = {name: v for name, v in values.items() if isinstance(v, np.ndarray)}
        header = {name: v for name, v in values.items() if name not in columns}
        header.update(root=str(self.root), splits=list(self.splits))
        columns |= {f"split_{name}": images for name, images in self.splits.items()}
        columns["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **columns)
        write_bytes(path, content.getbuffer())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path) as stored:
                columns = dict(stored)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{path}: is missing or damaged ({error})") from error
        header = json.loads(columns.pop("header").tobytes())
        images = len(header["files"])
        # Versions up to 0.3 stored none of these.
        columns.setdefault("sources", np.zeros(images, np.int16))
        columns.setdefault("source_classes", np.ones((1, len(header["classes"])), bool))
        columns.setdefault("given_splits", np.full(images, UNKNOWN_SPLIT, np.int8))
        columns.setdefault("coco_ids", np.full(images, ""))
        return cls(
            coco_categories=tuple(header.get("coco_categories", ())),
            reread=tuple(header.get("reread", ())),
            folders=tuple(header.get("folders", ())),
            root=Path(header["root"]),
            format=header["format"],
            classes=tuple(header["classes"]),
            files=tuple(header["files"]),
            problems=tuple(Problem(*problem) for problem in header["problems"]),
            splits={name: columns.pop(f"split_{name}") for name in header["splits"]},
            **columns,
        )
