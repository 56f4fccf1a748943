"""What this machine offers: cores, memory and a place for caches."""

import os
import platform
import re
import tempfile
from pathlib import Path

import psutil

from nas_mask.base.errors import UserError

CACHE_VARIABLE = "NAS_MASK_CACHE_DIR"


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def total_memory() -> int:
    return int(psutil.virtual_memory().total)


def processor_name() -> str:
    """Includes the model numbers, since virtual machines give many processors one name."""
    cpuinfo = Path("/proc/cpuinfo")
    first = cpuinfo.read_text().split("\n\n")[0] if cpuinfo.exists() else ""
    facts = dict(re.findall(r"^(.+?)\s*: (.+)$", first, re.MULTILINE))
    name = facts.get("model name") or platform.processor() or platform.machine()
    model = "/".join(facts[key] for key in ("cpu family", "model", "CPU part") if key in facts)
    return f"{name} ({model})" if model else name


def cache_dir() -> Path:
    """The node-local cache. Home folders on clusters are remote, so the default is in /tmp."""
    chosen = os.environ.get(CACHE_VARIABLE)
    folder = Path(chosen or Path(tempfile.gettempdir(), f"nas-mask-{os.getuid()}")).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{folder}: cannot hold the cache ({error.strerror})") from error
    if not chosen and folder.lstat().st_uid != os.getuid():
        raise UserError(f"{folder}: belongs to another user; choose a folder with --cache-dir")
    return folder
