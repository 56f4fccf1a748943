"""What a reader is, and what it finds in the label files before any image is opened."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from nas_mask.base.errors import UserError
from nas_mask.data.dataset import COUNTED

if TYPE_CHECKING:
    from nas_mask.data.readers.tree import Tree

HEAD_BYTES = 65536  # how much of a file may be needed to tell its format
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainset"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "valset"], "val"),
    **dict.fromkeys(["test", "testing", "testset"], "test"),
}

Corners = tuple[float, float, float, float]


class Box(NamedTuple):
    name: str
    corners: Corners
    standing: int = COUNTED


class Entry(NamedTuple):
    image: str
    label_file: str
    boxes: list[Box]
    declared_size: tuple[float, float] | None = None
    normalised: bool = False  # corners are shares of the image's sides
    reread: bool = False  # versions up to 0.3 took other boxes from these labels
    coco_id: int | str | None = None


@dataclass
class Listing:
    format: str
    classes: list[str]
    splits: dict[str, list[Entry]]
    coco_categories: dict[str, dict[str, int | str]] = field(default_factory=dict)  # by label file


class Reader(NamedTuple):
    """A label format. `recognise.READERS` lists them."""

    title: str
    suffix: str
    # Given a file's first bytes. None: the file is told by having an image's name.
    claims: Callable[[bytes], Any] | None
    read: Callable[["Tree", list[str]], Listing]


def listing_of(label_format: str, splits: dict[str, list[Entry]]) -> Listing:
    """With the classes that have a box, in the order of their names."""
    names = {box.name for entries in splits.values() for entry in entries for box in entry.boxes}
    return Listing(label_format, sorted(names), splits)


def class_name(written: Any) -> str:
    if not isinstance(written, str | int) or not (name := str(written).strip()):
        raise ValueError("a box has no class name")
    return name


def split_named(name: str) -> str | None:
    """The split that a folder, list or label file is named for."""
    named = {_SPLIT_WORDS[w] for w in re.findall("[a-z]+", name.lower()) if w in _SPLIT_WORDS}
    return named.pop() if len(named) == 1 else None


@contextmanager
def parsing(path: str, title: str) -> Iterator[None]:
    """Words what goes wrong in walking a file that lacks the shape of its format."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"{path}: is not valid {title}: an entry lacks {error}") from error
    except (ValueError, OverflowError) as error:
        cause = str(error).replace("could not convert string to float:", "expected a number, not")
        raise UserError(f"{path}: is not valid {title}: {cause[:200]}") from error
    except (TypeError, AttributeError, IndexError, ZeroDivisionError) as error:
        cause = "a value is empty or of the wrong kind"
        raise UserError(f"{path}: is not valid {title}: {cause} ({error})") from error
