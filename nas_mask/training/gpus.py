"""The GPUs that this process may use, and whether the installed torch can run on them.

They are read through NVML, which leaves CUDA untouched: no context takes an exclusive GPU, and a
fork stays safe.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml as nvml
import torch


class Gpu(NamedTuple):
    """A whole GPU, or a MIG slice."""

    id: str  # its entry in CUDA_VISIBLE_DEVICES
    name: str = "GPU"
    memory: int | None = None  # free bytes, if the driver tells
    exclusive: bool = False  # admits one process
    fault: str | None = None  # why torch cannot use it

    @property
    def is_slice(self) -> bool:
        return self.id.startswith("MIG-")


def find_gpus() -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES names, or else all. The first is torch's `cuda:0`."""
    inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
    if inherited == "":
        return []
    entries = None if inherited is None else [entry.strip() for entry in inherited.split(",")]
    if not torch.version.hip:
        with suppress(nvml.NVMLError):
            nvml.nvmlInit()
            try:
                return list(_described(entries))
            finally:
                nvml.nvmlShutdown()
    count = torch.cuda.device_count()  # ROCm, or a driver without NVML
    return [Gpu(entry) for entry in (entries or list(map(str, range(count))))[:count]]


def _described(entries: list[str] | None) -> Iterator[Gpu]:
    cards = [nvml.nvmlDeviceGetHandleByIndex(n) for n in range(nvml.nvmlDeviceGetCount())]
    slices = [_slices(card) for card in cards]
    # CUDA numbers the fastest first and NVML by bus, so UUIDs are used wherever we choose.
    for entry in entries or list(map(nvml.nvmlDeviceGetUUID, cards)):
        named = []
        for number, (card, parts) in enumerate(zip(cards, slices, strict=True)):
            whole = entry == str(number) or _is_named(card, entry)
            if whole and parts is None:
                named.append(_describe(entry, card, card))
            elif whole and not parts:
                named.append(Gpu(entry, fault="it is in MIG mode, and has no slice"))
            for part in parts or ():
                if whole or _is_named(part, entry):
                    named.append(_describe(nvml.nvmlDeviceGetUUID(part), card, part))
        if not named and entry.startswith("MIG-GPU-"):  # the spelling of older drivers
            named = [Gpu(entry)]
        if not named:
            return  # as CUDA does at an entry that it does not know, such as -1
        yield from named


def _is_named(device: Any, entry: str) -> bool:
    return entry.startswith(("GPU-", "MIG-")) and nvml.nvmlDeviceGetUUID(device).startswith(entry)


def _slices(card: Any) -> list[Any] | None:
    """None unless the card is in MIG mode."""
    if _ask(nvml.nvmlDeviceGetMigMode, card, otherwise=[0])[0] != nvml.NVML_DEVICE_MIG_ENABLE:
        return None
    places = range(nvml.nvmlDeviceGetMaxMigDeviceCount(card))
    found = (_ask(nvml.nvmlDeviceGetMigDeviceHandleByIndex, card, place) for place in places)
    return [part for part in found if part is not None]


def _describe(entry: str, card: Any, device: Any) -> Gpu:
    memory, mode = _ask(nvml.nvmlDeviceGetMemoryInfo, device), None
    if device is card:
        mode = _ask(nvml.nvmlDeviceGetComputeMode, card)
    fault = _torch_fault(*nvml.nvmlDeviceGetCudaComputeCapability(card))
    if mode == nvml.NVML_COMPUTEMODE_PROHIBITED:
        fault = "its compute mode admits no process"
    exclusive = mode == nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    return Gpu(entry, nvml.nvmlDeviceGetName(device), memory and memory.free, exclusive, fault)


def _ask(query: Any, *arguments: Any, otherwise: Any = None) -> Any:
    """For what only some devices answer."""
    try:
        return query(*arguments)
    except nvml.NVMLError:
        return otherwise


def _torch_fault(major: int, minor: int) -> str | None:
    if not torch.version.cuda:
        return "this torch is built without CUDA; install a CUDA build from pytorch.org"
    # Within a major version, a newer runtime works on an older driver.
    driver = _ask(nvml.nvmlSystemGetCudaDriverVersion_v2, otherwise=10**6) // 1000
    if driver < int(torch.version.cuda.split(".")[0]):
        return (
            f"the driver runs CUDA {driver}, and this torch needs {torch.version.cuda}; "
            f"update the driver, or install a torch built for CUDA {driver}"
        )
    # Machine code runs on later minor versions; PTX ("compute") is compiled for anything later.
    built = re.findall(r"(sm|compute)_(\d+)(\d)", torch._C._cuda_getArchFlags() or "")
    for kind, *version in built:
        theirs = tuple(map(int, version))
        if theirs <= (major, minor) and (kind == "compute" or theirs[0] == major):
            return None
    return (
        f"this torch (CUDA {torch.version.cuda}) has no kernels for compute capability "
        f"{major}.{minor}; install a build from pytorch.org that has"
    )
