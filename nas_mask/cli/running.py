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


def command_on(run: Path, command: str, *more: str, **options: object) -> str:
    """A command line to suggest. `options` that are set are carried over, such as `data`."""
    values = {name: own if isinstance(own, list) else [own] for name, own in options.items() if own}
    carried = [
        word for name, own in values.items() for one in own for word in (f"--{name}", str(one))
    ]
    return shlex.join(["nas-mask", command, str(run), *more, *carried])
