"""A dataset as the user asked for it: read, joined, relabelled and split."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, field_validator, model_validator

from nas_mask.base.errors import UserError, unknown
from nas_mask.base.values import Value, listed, one_of, plain
from nas_mask.data.dataset import Dataset
from nas_mask.data.holdout import Holdout
from nas_mask.data.index import DEMO, read_dataset
from nas_mask.data.joining import join
from nas_mask.data.readers.recognise import LABEL_FORMATS
from nas_mask.data.splits import make_splits

MAX_SOURCES = 1000


class DataSource(Value):
    """Where a dataset lies and how to read it. With `sources`, it is those datasets as one."""

    path: Annotated[str, Field(min_length=1)]  # with `sources`, what their paths are relative to
    sources: Annotated[tuple["DataSource", ...], Field(max_length=MAX_SOURCES)] = ()
    labels: Annotated[str, one_of("label format", LABEL_FORMATS)] | None = None
    rename: dict[str, str] = {}  # two classes renamed alike are merged
    leave_out: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    video_pattern: str | None = None
    find_clips: bool = True
    split_seed: NonNegativeInt = 0

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            if not given:
                raise ValueError("names no dataset")
            given = {"sources": given}
        if isinstance(given, dict) and "path" not in map(plain, given):
            return {"path": ".", **given} if "sources" in map(plain, given) else given
        return {"path": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _splits_as_one(self) -> Self:
        if any(own.sources or own.split_seed or not own.find_clips for own in self.sources):
            raise ValueError(
                "sources, split_seed and find_clips belong beside `sources`, not in one"
            )
        return self

    @field_validator("video_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error})") from error
        return pattern

    def located(self, folder: Path | None) -> Self:
        """With an absolute path. `folder` is that of the experiment file, if it came from one."""

        def absolute(path: str, base: Path | str) -> str:
            written = os.path.expanduser(path.strip().replace("\\", "/")) if folder else path
            return path if path == DEMO else os.path.abspath(Path(base, written))

        path = absolute(self.path, folder or ".")
        if not self.sources:
            return self.replace(path=path)
        # Relative to the folder that holds them all, so that moving it is one change of `path`.
        paths = [absolute(own.path, path) for own in self.sources]
        common = os.path.commonpath([os.path.dirname(p) for p in paths if p != DEMO] or [path])
        paths = [p if p == DEMO else f"./{os.path.relpath(p, common)}" for p in paths]
        return self._with_paths(common, paths)

    @property
    def settings(self) -> dict[str, Any]:
        """How it is read, without any path: what differs from the defaults, for all its sources."""
        return self.model_dump(mode="json", exclude={"path", "sources"}, exclude_defaults=True)

    def moved(self, to: Self) -> Self:
        """The same data where `to` says that it lies now, read as before unless `to` says how.

        For several sources, `to` lists them all, or is the folder that holds them as before.
        """
        given = [to.settings, *(own.settings for own in to.sources)]
        if any(settings.keys() - {"labels"} for settings in given):
            return to
        if to.sources and len(to.sources) != len(self.sources):
            return to.replace(**self.settings | to.settings)
        paths = [own.path for own in to.sources or self.sources]
        return self._with_paths(to.path, paths).replace(**to.settings)

    def _with_paths(self, path: str, paths: list[str]) -> Self:
        sources = [own.to_json() | {"path": p} for own, p in zip(self.sources, paths, strict=True)]
        return self.replace(path=path, sources=sources)

    def read(self) -> Dataset:
        """With the splits found on disk."""
        if not self.sources:
            return self._relabel(read_dataset(self.path, self.labels))
        parts = []
        for own in self.sources:
            path = own.path if own.path == DEMO else os.path.normpath(Path(self.path, own.path))
            parts.append(own.replace(path=path, labels=own.labels or self.labels).read())
        return self._relabel(join(parts, Path(self.path)))

    def prepare(self, dataset: Dataset | None = None) -> Dataset:
        """With the splits that training and searching use."""
        dataset = dataset or self.read()
        return make_splits(dataset, self.holdout(dataset))

    def holdout(self, dataset: Dataset) -> Holdout:
        patterns = [own.video_pattern or self.video_pattern for own in self.sources or [self]]
        return Holdout(dataset, self.split_seed, patterns, self.find_clips)

    def _relabel(self, dataset: Dataset) -> Dataset:
        for name in (*self.rename, *self.leave_out):
            if name not in dataset.classes:
                raise UserError(f"{self.path}: {unknown('class', name, dataset.classes)}")
        names = [None if n in self.leave_out else self.rename.get(n, n) for n in dataset.classes]
        classes = tuple(dict.fromkeys(filter(None, names)))
        if not classes:
            raise UserError(f"{self.path}: every class is left out")
        numbers = {name: number for number, name in enumerate(classes)}
        renumbered = np.array([numbers[name] if name else -1 for name in names])
        labelled = np.zeros((len(dataset.source_classes), len(classes) + 1), bool)
        sources, old = np.nonzero(dataset.source_classes)
        labelled[sources, renumbered[old]] = True
        labels = renumbered[dataset.labels]
        kept = labels >= 0
        return replace(
            dataset,
            classes=classes,
            source_classes=labelled[:, :-1],
            starts=np.concatenate([[0], np.cumsum(kept)])[dataset.starts],
            boxes=dataset.boxes[kept],
            labels=labels[kept],
            standing=dataset.standing[kept],
        )
