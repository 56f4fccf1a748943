"""The error for a user's mistake."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class UserError(Exception):
    """A mistake that the user can mend. The message names the file, the cause and the mend."""


class DiskError(UserError):
    """A file could not be written. No trial is to blame, so it stops the command."""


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
