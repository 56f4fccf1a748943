"""Latency from the user's own command, which may run the model on another device."""

import math
import re
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from nas_mask.base.errors import UserError
from nas_mask.base.machine import cache_dir
from nas_mask.base.values import digest
from nas_mask.data.tiles import Tiling
from nas_mask.deploy.backends import BACKENDS
from nas_mask.deploy.timing import COMMAND_PREFIX

_COMMAND_TIMEOUT = 300


def command_format(target: str) -> str | None:
    """The format that a command names in braces."""
    named = {name for name, own in BACKENDS.items() if own.is_format and f"{{{name}}}" in target}
    if len(named) > 1:
        raise UserError(f"a timing command gets one file, not {' and '.join(sorted(named))}")
    return named.pop() if named else None


def time_by_command(target: str, path: Path, tiling: Tiling) -> float:
    """Runs the command, without a shell and one at a time. Its last line is the time of a tile."""
    command, named = target.removeprefix(COMMAND_PREFIX), command_format(target)
    values = {named or "onnx": path, "size": tiling.shape, **tiling.shape._asdict()}
    try:
        words = shlex.split(command if named else command + " {onnx}")
        words = [re.sub("{([^{}]+)}", lambda m: str(values.get(m[1], m[0])), own) for own in words]
        with FileLock(cache_dir() / f"command-{digest(command)}.lock"):
            ended = subprocess.run(
                words, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT, check=False
            )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise UserError(f"the timing command '{command}' did not run: {error}") from error
    last = ended.stdout.strip().rpartition("\n")[2].strip().removesuffix("ms")
    with suppress(ValueError):
        if not ended.returncode and 0 < float(last) < math.inf:
            return float(last) * len(tiling.tiles)
    raise UserError(
        f"the timing command '{command}' must print milliseconds as its last line; it exited with "
        f"{ended.returncode} and printed: {(ended.stdout + ended.stderr).strip()[-200:]}"
    )
