"""What a reader found in the label files, before any image is opened."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from nas_mask.data.dataset import COUNTED

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainset"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "valset"], "val"),
    **dict.fromkeys(["test", "testing", "testset"], "test"),
}


class Box(NamedTuple):
    name: str
    corners: tuple[float, float, float, float]
    standing: int = COUNTED


class Entry(NamedTuple):
    image: str
    label_file: str
    boxes: list[Box]
    declared_size: tuple[float, float] | None = None
    reread: bool = False  # versions up to 0.3 took these labels without an error, but wrongly


@dataclass
class Listing:
    format: str
    classes: list[str]
    splits: dict[str, list[Entry]] = field(default_factory=dict)
    normalised: bool = False


def split_named(name: str) -> str | None:
    """The split that a folder, list or JSON file is named for."""
    named = {_SPLIT_WORDS[w] for w in re.findall("[a-z]+", name.lower()) if w in _SPLIT_WORDS}
    return named.pop() if len(named) == 1 else None
