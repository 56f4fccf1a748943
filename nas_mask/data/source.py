"""A dataset as the user asked for it: read, relabelled and split."""

import re
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, field_validator, model_validator

from nas_mask.base.errors import UserError, unknown
from nas_mask.base.values import Value, listed, one_of
from nas_mask.data.dataset import Dataset
from nas_mask.data.holdout import Holdout
from nas_mask.data.index import read_dataset
from nas_mask.data.readers.recognise import LABEL_FORMATS
from nas_mask.data.splits import make_splits


class DataSource(Value):
    """Where a dataset lies and how to read it."""

    path: Annotated[str, Field(min_length=1)]
    labels: Annotated[str, one_of("label format", LABEL_FORMATS)] | None = None
    rename: dict[str, str] = {}  # two classes renamed alike are merged
    leave_out: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    video_pattern: str | None = None
    find_clips: bool = True
    split_seed: NonNegativeInt = 0

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given

    @field_validator("video_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error})") from error
        return pattern

    def read(self) -> Dataset:
        """With the splits found on disk."""
        return self._relabel(read_dataset(self.path, self.labels))

    def prepare(self, dataset: Dataset | None = None) -> Dataset:
        """With the splits that training and searching use."""
        dataset = dataset or self.read()
        return make_splits(dataset, self.holdout(dataset))

    def holdout(self, dataset: Dataset) -> Holdout:
        return Holdout(dataset, self.split_seed, self.video_pattern, self.find_clips)

    def _relabel(self, dataset: Dataset) -> Dataset:
        for name in (*self.rename, *self.leave_out):
            if name not in dataset.classes:
                raise UserError(f"{self.path}: {unknown('class', name, dataset.classes)}")
        names = [None if n in self.leave_out else self.rename.get(n, n) for n in dataset.classes]
        classes = tuple(dict.fromkeys(filter(None, names)))
        if not classes:
            raise UserError(f"{self.path}: every class is left out")
        numbers = {name: number for number, name in enumerate(classes)}
        labels = np.array([numbers[name] if name else -1 for name in names])[dataset.labels]
        kept = labels >= 0
        return replace(
            dataset,
            classes=classes,
            source_classes=np.ones((1, len(classes)), bool),
            starts=np.concatenate([[0], np.cumsum(kept)])[dataset.starts],
            boxes=dataset.boxes[kept],
            labels=labels[kept],
            standing=dataset.standing[kept],
        )
