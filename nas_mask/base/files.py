"""Bounded reads and atomic writes."""

import csv
import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nas_mask.base.errors import DiskError, UserError
from nas_mask.base.nfs import freshly

MIB = 2**20
MAX_TEXT_BYTES = 256 * MIB
MAX_JSON_BYTES = 2048 * MIB

_staging: dict[Path, Path] = {}  # by the folder that it serves


def read_bytes(path: Path | str, limit: int) -> bytes:
    def read() -> bytes:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise UserError(f"{path}: larger than the limit of {limit // MIB} MiB")
            return file.read()

    try:
        return freshly(path, read)
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror})") from error


def read_text(path: Path | str, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: is not UTF-8 text; save it as UTF-8") from error


def read_json(path: Path | str) -> Any:
    try:
        return json.loads(read_bytes(path, MAX_JSON_BYTES))
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: is not UTF-8 text; save it as UTF-8") from error
    except ValueError as error:
        raise UserError(f"{path}: is not valid JSON ({error})") from error
    except RecursionError as error:
        raise UserError(f"{path}: is nested too deeply") from error


def file_digest(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@contextmanager
def staged_in(folder: Path) -> Iterator[None]:
    """Has the files beside `folder` written by way of it, so that removing it stops all writes."""
    _staging[folder.parent] = folder
    try:
        yield
    finally:
        del _staging[folder.parent]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` only if the block ends without an error."""
    scratch = _staging.get(path.parent, path.parent) / f".{uuid.uuid4().hex[:8]}.{path.name}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with open(scratch, "rb") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise DiskError(f"{path}: cannot be written ({error.strerror})") from error


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as scratch, open(scratch, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([_inert(cell) for cell in row] for row in [header, *rows])


def _inert(cell: Any) -> Any:
    """Keeps a spreadsheet from running text as a formula."""
    starts_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if starts_formula else cell
