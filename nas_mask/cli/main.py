"""The entry point: turns errors and signals into messages and exit statuses."""

import atexit
import gc
import importlib
import io
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from nas_mask import __version__
from nas_mask.base.errors import Interrupted, UserError
from nas_mask.cli.options import app

# At Python's 700, collecting takes a fifth of the time that importing torch and Lightning does.
_OBJECTS_PER_COLLECTION = 100_000

# Each adds its commands, and `--help` lists them in this order.
for _group in ("data", "train", "search", "report", "compare", "deploy"):
    importlib.import_module(f"nas_mask.cli.{_group}_commands")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nas-mask {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Finds the best small object detector for your data and device."""


def main() -> NoReturn:
    status = 0
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # batch jobs often have an ASCII locale
    try:
        app(prog_name="nas-mask")
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else 1
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        status = 2
    except Interrupted as stop:
        print(f"Stopped. {stop} Run the same command again to resume.", file=sys.stderr)
        status = 128 + (stop.signal or signal.SIGINT)
    # Unloading torch takes a second that a time limit would have to pay for.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
