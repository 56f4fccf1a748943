"""The short notation for a layer: `k3/2 64`, `ds 96`, `pool3/2`, `k1 c`, `k3 2c`."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

MAX_WIDTH = 8192
_PATTERN = re.compile(
    r"(?P<kind>k|ds_bare|ds|pool)(?P<kernel>\d)?(?:/(?P<stride>[124]))?"
    r"(?: (?P<width>\d+)?(?P<relative>c)?)?"
)


class Layer(NamedTuple):
    kind: str
    kernel: int
    stride: int
    width: int  # a multiple of the level's width `c` if relative; 0 for a pool
    relative: bool

    @classmethod
    def read(cls, text: Any) -> "Layer":
        match = _PATTERN.fullmatch(" ".join(str(text).lower().split()))
        if not match or (match["kind"] == "pool") == bool(match["width"] or match["relative"]):
            raise ValueError(
                f"'{text}' is not a layer; write it like k3 64, k3/2 c, ds 96, pool3/2"
            )
        kernel, stride = int(match["kernel"] or 3), int(match["stride"] or 1)
        width = int(match["width"] or bool(match["relative"]))
        if (kernel % 2 == 0 and kernel != stride) or kernel < stride:
            raise ValueError(
                f"'{text}' needs a kernel that is odd and covers the stride, or equals it"
            )
        if match["kind"] != "pool" and not 0 < width <= MAX_WIDTH:
            raise ValueError(f"'{text}' needs a width from 1 to {MAX_WIDTH}")
        return cls(match["kind"], kernel, stride, width, bool(match["relative"]))

    def __str__(self) -> str:
        kernel = "" if self.kind.startswith("ds") and self.kernel == 3 else self.kernel
        stride = f"/{self.stride}" if self.stride > 1 else ""
        width = f"{self.width if self.width > 1 else ''}c" if self.relative else self.width or ""
        return f"{self.kind}{kernel}{stride} {width}".strip()

    def channels(self, level_width: int) -> int:
        return self.width * level_width if self.relative else self.width


def stride_of(layers: Iterable[str]) -> int:
    stride = 1
    for layer in layers:
        stride *= Layer.read(layer).stride
    return stride


def scaled_width(width: int, factor: float) -> int:
    return width if factor == 1 else max(8, 8 * round(width * factor / 8))


def scaled_layer(text: str, factor: float) -> str:
    layer = Layer.read(text)
    if layer.relative or not layer.width:
        return text
    return str(layer._replace(width=scaled_width(layer.width, factor)))
