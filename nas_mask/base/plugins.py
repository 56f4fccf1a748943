"""The user's own modules, which may add blocks. Only those that the user names are run."""

import importlib
import os
import runpy
from functools import cache
from pathlib import Path

from nas_mask.base.errors import UserError

# Trial processes and Slurm jobs inherit the list through the environment.
PLUGINS_VARIABLE = "NAS_MASK_PLUGINS"


def use_plugin(name: str | Path) -> None:
    """Runs a `.py` file or imports a module, here and in every trial started from here.

    Args:
        name: The file or module, which adds blocks or backends to their registries.

    Example:
        >>> api.use_plugin("my_blocks.py")
    """
    name = os.path.abspath(name) if str(name).endswith(".py") else str(name)
    _load(name)
    os.environ[PLUGINS_VARIABLE] = os.pathsep.join(dict.fromkeys([*_named(), name]))


def load_plugins() -> None:
    for name in _named():
        _load(name)


def _named() -> list[str]:
    return list(filter(None, os.environ.get(PLUGINS_VARIABLE, "").split(os.pathsep)))


@cache
def _load(name: str) -> object:
    try:
        return runpy.run_path(name) if name.endswith(".py") else importlib.import_module(name)
    except (OSError, ImportError, SyntaxError) as error:
        raise UserError(f"{name}: the plugin cannot be loaded ({error})") from error
