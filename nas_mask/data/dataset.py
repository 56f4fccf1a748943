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


class Problem(NamedTuple):
    file: str
    kind: str
    problem: str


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
    files: tuple[str, ...]  # relative to root
    problems: tuple[Problem, ...]
    splits: Mapping[str, np.ndarray]  # name -> image indices
    sizes: np.ndarray  # [images, 2] upright width, height
    digests: np.ndarray  # [images] hash of the file's bytes
    thumbnails: np.ndarray  # [images, 256] grey
    starts: np.ndarray  # [images + 1] where each image's boxes begin
    boxes: np.ndarray  # [boxes, 4] corners in pixels
    labels: np.ndarray  # [boxes]
    standing: np.ndarray  # [boxes] COUNTED, DIFFICULT or CROWD

    def path(self, image: int) -> Path:
        return self.root / self.files[image]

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
            **{name: getattr(self, name)[images] for name in ("sizes", "digests", "thumbnails")},
            **{name: getattr(self, name)[rows] for name in ("boxes", "labels", "standing")},
        )

    def differences(self, now: "Dataset") -> list[str]:
        """Words what has changed in `now`, for a refusal to resume."""
        if self.fingerprint == now.fingerprint:
            return []
        if self.classes != now.classes:
            return [f"the data changed: its classes were {self.classes}, and are {now.classes}"]
        if changed := sorted(set(self.files) ^ set(now.files)):
            return [f"the data changed: {len(changed)} images came or went, such as {changed[0]}"]
        for image, file in enumerate(self.files):
            same_boxes = all(map(np.array_equal, self.truth(image), now.truth(image)))
            if not same_boxes or self.digests[image] != now.digests[image]:
                return [f"the data changed: {file} or its labels were edited"]
        return ["the data changed: its splits are different"]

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
        return cls(
            root=Path(header["root"]),
            format=header["format"],
            classes=tuple(header["classes"]),
            files=tuple(header["files"]),
            problems=tuple(Problem(*problem) for problem in header["problems"]),
            splits={name: columns.pop(f"split_{name}") for name in header["splits"]},
            **columns,
        )
