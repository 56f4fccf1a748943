"""Choices that depend on the device: which one, which precision, and how memory is kept."""

import ctypes
import sys

import torch

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.training.gpus import Gpu, find_gpus

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_DEVICE_FAULTS = (
    "no kernel image",
    "driver on your system is too old",
    "driver version is insufficient",
    "busy or unavailable",
    "No CUDA GPUs are available",
    "CUDA unknown error",
    "CUDA driver initialization failed",
    "uncorrectable ECC",
)
_FEW_CHANNELS = 16


def usable_gpus(wanted: str) -> list[Gpu]:
    """Those to work on, for `auto`, `cpu` or `cuda`. `auto` does without one that cannot run."""
    found = [] if wanted == "cpu" else find_gpus()
    usable = [gpu for gpu in found if not gpu.fault]
    faults = [f"{gpu.name} cannot be used: {gpu.fault}" for gpu in found if gpu.fault]
    if wanted == "cuda" and not usable:
        raise UserError(f"--device cuda: {faults[0] if faults else 'torch sees no GPU'}")
    for fault in dict.fromkeys(faults):
        log.warning("%s.%s", fault, "" if usable else " Using the CPU.")
    return usable


def resolve_device(wanted: str) -> str:
    """`cpu` or `cuda`, for work in this process, which goes to the first GPU."""
    if (usable := usable_gpus(wanted)) and is_first_gpu(usable[0].id):
        return "cuda"
    if wanted == "cuda":
        raise UserError(f"the first GPU cannot be used; set CUDA_VISIBLE_DEVICES={usable[0].id}")
    return "cpu"


def is_first_gpu(entry: str) -> bool:
    return find_gpus()[0].id == entry


def is_device_fault(error: Exception) -> bool:
    """Whether any other network would have failed in the same way."""
    return any(sign in str(error) for sign in _DEVICE_FAULTS)


def training_format(network: torch.nn.Module, device: torch.device) -> torch.memory_format:
    """Channels-last, which is faster, unless it would crash.

    On AVX2, torch 2.14's backward pass of a strided 1 x 1 convolution with few inputs does.
    """
    crashes = device.type == "cpu" and any(
        isinstance(own, torch.nn.Conv2d)
        and (own.kernel_size, own.groups) == ((1, 1), 1)
        and own.stride != (1, 1)
        and own.in_channels < _FEW_CHANNELS
        for own in network.modules()
    )
    return torch.contiguous_format if crashes else torch.channels_last


def fast_precision(device: torch.device) -> torch.dtype:
    """Emulated bfloat16 is slower than float32, so ask for the instructions themselves."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()
    return torch.bfloat16 if native else torch.float32


def keep_freed_memory() -> None:
    """Stops glibc from returning each large tensor to the kernel, to fault it in a step later."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
