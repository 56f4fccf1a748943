"""What this process may use of its machine: cores, memory and a place for caches."""

import math
import os
import platform
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from nas_mask.base.errors import UserError

CACHE_VARIABLE = "NAS_MASK_CACHE_DIR"
PROC = Path("/proc/self")


def usable_cores() -> int:
    """Within the affinity mask, the cgroup's CPU quota and the Slurm allocation."""
    has_mask = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1
    quotas = []
    for group in _cgroups("cpu", PROC):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        if len(quota := _numbers(group / "cpu.max") or version_1) == 2:
            quotas.append(math.ceil(quota[0] / quota[1]))
    return min(cores, *quotas, _slurm("CPUS_ON_NODE") or cores)


def total_memory() -> int:
    """In bytes, within the cgroup's limit and the Slurm allocation."""
    files = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [n for own in _cgroups("memory", PROC) for name in files for n in _numbers(own / name)]
    allocated = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    return int(min(filter(None, [psutil.virtual_memory().total, *limits, allocated * 2**20])))


def _slurm(name: str) -> int:
    """Clusters without cgroups enforce an allocation by killing what exceeds it."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdigit() else 0


def _numbers(path: Path) -> list[int]:
    """A control file's numbers. No limit is written as `max` or -1."""
    with suppress(OSError):
        return [int(word) for word in path.read_text().split() if word.isdigit()]
    return []


@cache
def _cgroups(controller: str, proc: Path) -> list[Path]:
    """This process's cgroups and those above them, in v1 and v2. Slurm limits one further up."""
    try:
        members = [line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines()]
    except OSError:
        return []
    found = []
    for root, point, kind, options in mounts(proc):
        for _, controllers, group in members:
            in_v1 = controller in controllers.split(",") and controller in options
            if (kind == "cgroup" and in_v1) or (kind == "cgroup2" and not controllers):
                # A container mounts its own group as the top.
                own = Path(group).relative_to(root) if Path(group).is_relative_to(root) else Path()
                found += [point / above for above in (own, *own.parents)]
    return found


def mounts(proc: Path | None = None) -> Iterator[tuple[Path, Path, str, list[str]]]:
    """Each mount's root, place, file system and options. None outside Linux."""
    with suppress(OSError):
        for line in os.fsdecode(((proc or PROC) / "mountinfo").read_bytes()).splitlines():
            before, after = (part.split(" ") for part in line.split(" - ", 1))
            root, point = (
                Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path))
                for path in before[3:5]
            )
            yield root, point, after[0], f"{before[5]},{after[-1]}".split(",")


def processor_name() -> str:
    """Includes the model numbers, since virtual machines give many processors one name."""
    cpuinfo = Path("/proc/cpuinfo")
    first = cpuinfo.read_text().split("\n\n")[0] if cpuinfo.exists() else ""
    facts = dict(re.findall(r"^(.+?)\s*: (.+)$", first, re.MULTILINE))
    name = facts.get("model name") or platform.processor() or platform.machine()
    model = "/".join(facts[key] for key in ("cpu family", "model", "CPU part") if key in facts)
    return f"{name} ({model})" if model else name


def cache_dir() -> Path:
    """The node-local cache. Home folders on clusters are remote, so the default is in /tmp.

    The default is private. A folder that the user names follows the umask, so a group can share it.
    """
    chosen = os.environ.get(CACHE_VARIABLE)
    folder = Path(chosen or Path(tempfile.gettempdir(), f"nas-mask-{os.getuid()}")).absolute()
    try:
        folder.mkdir(mode=0o777 if chosen else 0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{folder}: cannot hold the cache ({error.strerror})") from error
    if not chosen and folder.lstat().st_uid != os.getuid():
        raise UserError(f"{folder}: belongs to another user; choose a folder with --cache-dir")
    return folder
