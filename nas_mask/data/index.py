"""Reads a dataset, or recalls it when none of its files has changed."""

import gc
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json, write_json
from nas_mask.base.machine import cache_dir
from nas_mask.base.values import digest
from nas_mask.data.archives import unzipped
from nas_mask.data.assemble import assemble
from nas_mask.data.dataset import Dataset
from nas_mask.data.demo import demo_folder
from nas_mask.data.readers.recognise import read_labels
from nas_mask.data.readers.tree import stamp

DEMO = "demo"
_INDEX_VERSION = 4
# File times can be this coarse, so a file written just now may change again unnoticed.
_SETTLING_SECONDS = 2


def read_dataset(data: Path | str, label_format: str | None = None) -> Dataset:
    """The dataset as it lies on disk: its own splits, duplicates still in."""
    path = demo_folder() if str(data) == DEMO else Path(os.path.abspath(data))
    if not path.exists():
        raise UserError(f"{data}: no such file or folder")
    if path.suffix.lower() != ".zip" or path.is_dir():
        return _read(path, label_format)
    folder = unzipped(path)
    try:
        return _read(folder, label_format)
    except UserError as error:
        raise UserError(str(error).replace(str(folder), str(path))) from error


def _read(path: Path, label_format: str | None) -> Dataset:
    record = cache_dir() / f"index-{digest([_INDEX_VERSION, str(path), label_format])}.json"
    if recalled := _recall(record):
        return recalled
    started = time.time()
    with _without_collection():
        tree, listing = read_labels(path, label_format)
        dataset = assemble(tree, listing)
    present = [witness for witness, state in tree.witnesses.items() if state]
    if max(os.stat(witness).st_ctime for witness in present) < started - _SETTLING_SECONDS:
        dataset.save(record.with_suffix(".npz"))
        write_json(record, {"fingerprint": dataset.fingerprint, "witnesses": tree.witnesses})
    return dataset


@contextmanager
def _without_collection() -> Iterator[None]:
    """Boxes form no cycles, and searching them for some takes a quarter of the readers' time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _recall(record: Path) -> Dataset | None:
    try:
        stored = read_json(record)
        if any(stamp(path) != state for path, state in stored["witnesses"].items()):
            return None
        dataset = Dataset.load(record.with_suffix(".npz"))
    except UserError:
        return None
    return dataset if dataset.fingerprint == stored["fingerprint"] else None
