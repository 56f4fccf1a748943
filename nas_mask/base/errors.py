"""The errors that the package raises."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class UserError(Exception):
    """A mistake that the user can mend. The message names the file, the cause and the mend."""


class SurroundingsError(UserError):
    """A fault that no trial is to blame for. It stops the command, and leaves the trial open."""


class DiskError(SurroundingsError):
    """A file could not be written."""


class MemoryShortError(Exception):
    """A training ran out of memory, which its neighbours may have caused."""


class DivergedError(Exception):
    """The loss stopped being a number."""


class Interrupted(BaseException):
    """The work was saved and stopped on a signal."""

    def __init__(self, message: str, signal: int | None = None) -> None:
        super().__init__(message)
        self.signal = signal


def unknown(kind: str, given: str, valid: Iterable[str]) -> str:
    """Words a refusal of `given`, with the nearest valid name."""
    names = list(valid)
    nearest = difflib.get_close_matches(given, names, n=1, cutoff=0)
    hint = f"; did you mean '{nearest[0]}'?" if nearest else "."
    listing = f" Valid: {', '.join(names)}" if 1 < len(names) <= 16 else ""
    return f"unknown {kind} '{given}'{hint}{listing}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"this needs the '{module}' package. In the nas-mask checkout, run: "
            f'pip install ".[{extra}]"'
        ) from error
