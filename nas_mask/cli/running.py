"""What commands need once they run, imported late so that `--help` stays quick."""

import importlib
import shlex
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nas_mask.cli.console import Screen

STARTED = time.time()


def screen(
    as_json: bool, cache_dir: Path | None = None, plugins: list[str] | None = None
) -> AbstractContextManager["Screen"]:
    from nas_mask.cli import console

    return console.screen(as_json, cache_dir, plugins)


def tables(group: str) -> Any:
    return importlib.import_module(f"nas_mask.cli.tables.{group}")


def command_on(run: Path, command: str, *more: str) -> str:
    """A command line to suggest."""
    return shlex.join(["nas-mask", command, str(run), *more])
