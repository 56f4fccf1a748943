"""Checks of this machine: its limits, its GPUs and its cache."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import psutil

from nas_mask.base.machine import cache_dir, total_memory, usable_cores
from nas_mask.data.letterbox import fitted_sizes
from nas_mask.data.shape import InputShape
from nas_mask.deploy.targets import check_target
from nas_mask.jobs.memory import training_bytes
from nas_mask.jobs.resources import GIB, HOST_BYTES, WORKER_BYTES, plan_slots
from nas_mask.search.doctor.findings import NETWORK_DISKS, Finding, disk_of, gib
from nas_mask.search.run import Run
from nas_mask.search.space import Space
from nas_mask.training.gpus import Gpu, find_gpus
from nas_mask.training.hardware import usable_gpus

_KERNEL_SECONDS = 60
_KERNEL = """
import torch
convolution = torch.nn.Conv2d(3, 8, 3).cuda()
convolution(torch.ones(2, 3, 8, 8).cuda()).sum().backward()
torch.cuda.synchronize()
"""


def check_limits() -> Iterator[Finding]:
    cores, memory, whole = usable_cores(), total_memory(), psutil.virtual_memory().total
    share = f"{cores} of {os.cpu_count()} cores and {gib(memory)} of {gib(whole)}"
    if memory < (least := WORKER_BYTES + HOST_BYTES["cpu"] // 2):
        yield "problem", f"this job has {share}, and one training needs {gib(least)}; ask for more"
    else:
        yield "ok", share


def check_gpus(run: Run | None, device: str, try_kernels: bool) -> Iterator[Finding]:
    gpus = [] if device == "cpu" else find_gpus()
    if try_kernels:
        with ThreadPoolExecutor(usable_cores()) as pool:
            gpus = list(pool.map(_tried, gpus))
    usable = [gpu for gpu in gpus if not gpu.fault]
    allocated = os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0"
    if not gpus and device != "cpu" and (allocated or device == "cuda"):
        yield "problem", "a GPU is asked for, and torch sees none; to do without, give --device cpu"
    elif not gpus:
        yield "ok", "none; trainings run on the CPU"
    for gpu in gpus:
        name = f"{gpu.name} ({gpu.id})"
        if gpu.fault:
            advice = "" if usable else ". To do without it, give --device cpu"
            yield "warning" if usable else "problem", f"{name} cannot be used: {gpu.fault}{advice}"
        else:
            free = f", {gib(gpu.memory)} free" if gpu.memory else ""
            yield "ok", name + free + (", one process at a time" if gpu.exclusive else "")
    if run and run.experiment.target.endswith("-cuda") and any(own.exclusive for own in gpus[:1]):
        cause = "keeps a process on the first GPU, which admits only one"
        yield "problem", f"the target {run.experiment.target} {cause}; use a shared GPU"


def _tried(gpu: Gpu) -> Gpu:
    """After a real convolution, in a process of its own."""
    if gpu.fault:
        return gpu
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": gpu.id}
    command = [sys.executable, "-P", "-c", _KERNEL]
    try:
        ended = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_KERNEL_SECONDS
        )
    except subprocess.TimeoutExpired:
        return gpu._replace(fault=f"a small convolution took over {_KERNEL_SECONDS} s")
    errors = [line for line in ended.stderr.splitlines() if "Error:" in line] or ["it crashed"]
    fault = f"a small convolution failed ({errors[-1]})" if ended.returncode else None
    return gpu._replace(fault=fault)


def check_slots(run: Run | None, device: str) -> Iterator[Finding]:
    gpus = usable_gpus("cpu" if device == "cpu" else "auto")
    slots = plan_slots(gpus, None, run.experiment.gpus_per_trial if run else 1)
    room = min((slot.room for slot in slots if slot.room), default=None)
    said = f"up to {len(slots)} at a time" + (f", within {gib(room)} a device" if room else "")
    if run is None:
        yield "ok", said
        return
    architecture, recipe = Space.parse(run.experiment.space).example()
    needed = training_bytes(architecture, recipe, run.searched, "cuda" if gpus else "cpu")
    said += f"; the first candidate's tensors need about {gib(needed)}"
    yield ("warning", f"{said}, so ask for more memory") if room and needed > room else ("ok", said)


def check_cache(run: Run | None) -> Iterator[Finding]:
    folder, needed, advice = cache_dir(), 0, "choose a local disk with --cache-dir"
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        yield "problem", f"{folder}: cannot be written ({error.strerror}); {advice}"
        return
    for size in Space.parse(run.experiment.space).values_of("size") if run else ():
        assert run is not None
        framed = fitted_sizes(run.searched.sizes, InputShape.parse(size)) + 2
        needed += 4 * int(framed.prod(axis=1).sum())
    # Decoded images that are there already are used again, or give way.
    held = sum(path.stat().st_size for path in folder.glob("images-*.pixels"))
    room, kind = shutil.disk_usage(folder).free + held, disk_of(folder)[0]
    said = f"{folder} has room for {gib(room)}" + (f"; the run needs {gib(needed)}" if run else "")
    if room < needed:
        yield "problem", f"{said}; {advice}"
    elif kind == "tmpfs" and needed > total_memory() / 4:
        yield "warning", f"{folder} lies in memory, and the run needs {gib(needed)}; {advice}"
    elif kind.startswith(NETWORK_DISKS) or room < GIB:
        yield "warning", f"{said}, on {kind}; {advice}"
    else:
        yield "ok", said


def check_timing(run: Run) -> Iterator[Finding]:
    """A `command:` target is not run, since the run may be someone else's."""
    check_target(run.experiment.target)
    yield "ok", run.experiment.target
