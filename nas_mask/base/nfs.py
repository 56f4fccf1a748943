"""Reads that hold on NFS, whose clients cache what other machines may have changed.

A client remembers "no such file" for up to a minute, unless the folder is opened, which makes it
ask the server. A file that another machine replaces while it is in use gives ESTALE.
"""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

_T = TypeVar("_T")
_PAUSES = (0, 0.01, 0.05, 0.2, 0.5, 1, 2)


def retrying(action: Callable[[], _T]) -> _T:
    """Calls `action` again while it fails with a stale file handle, for a few seconds."""
    for pause in _PAUSES:
        try:
            return action()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(pause)
    return action()


def freshly(path: Path | str, action: Callable[[], _T]) -> _T:
    """Calls `action`, which uses `path`. It raises FileNotFoundError only on the server's word."""
    try:
        return retrying(action)
    except FileNotFoundError:
        folder = os.path.dirname(os.path.abspath(path))
        with suppress(OSError):  # the second try reports what is wrong
            freshly(folder, lambda: _ask_server(folder))
        return retrying(action)


def exists_now(path: Path) -> bool:
    """`path.exists()`, for a file that another machine may just have made or removed."""
    try:
        freshly(path, lambda: _ask_server(path))
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def list_now(folder: Path) -> list[str]:
    """The names in a folder; none if it is not there."""
    try:
        return freshly(folder, lambda: os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_dated(path: Path) -> tuple[bytes, float] | None:
    """A small file and its modification time, which a plain `stat` would take from the cache."""

    def read() -> tuple[bytes, float]:
        with path.open("rb") as file:
            return file.read(), os.fstat(file.fileno()).st_mtime

    try:
        return freshly(path, read)
    except FileNotFoundError:
        return None


def _ask_server(path: Path | str) -> None:
    """Opening does, where `stat` is answered from the cache."""
    with suppress(PermissionError):
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
