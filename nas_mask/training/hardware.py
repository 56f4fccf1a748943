"""Choices that depend on the device: which one, which precision, and how memory is kept."""

import ctypes
import sys

import torch

from nas_mask.base.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def resolve_device(wanted: str) -> str:
    """`cpu` or `cuda`, from those or `auto`."""
    # Counting goes through NVML and leaves CUDA itself untouched, so a fork stays safe.
    has_gpu = torch.cuda.device_count() > 0
    if wanted == "cuda" and not has_gpu:
        raise UserError("--device cuda: torch sees no GPU")
    return wanted if wanted != "auto" else "cuda" if has_gpu else "cpu"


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
