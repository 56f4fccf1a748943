"""The upright box around each shape that labelling tools draw."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from nas_mask.data.readers.listing import Box, Corners


def around(points: Iterable[Sequence[Any]]) -> Corners:
    pairs = [(float(point[0]), float(point[1])) for point in points]
    if not pairs:
        raise ValueError("a shape has no points")
    xs, ys = zip(*pairs, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def centred(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def turned(corners: Corners, degrees: float, ellipse: bool = False) -> Corners:
    """Around a rectangle, or the ellipse inside it, that is turned about its centre."""
    left, top, right, bottom = corners
    width, height = right - left, bottom - top
    if not degrees % 180 or width <= 0 or height <= 0:
        return corners
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    reaches = (width * cos, height * sin), (width * sin, height * cos)
    across, down = (math.hypot(*reach) if ellipse else sum(reach) for reach in reaches)
    return centred((left + right) / 2, (top + bottom) / 2, across, down)


def merge_parts(parts: Iterable[tuple[Box, Hashable | None]]) -> list[Box]:
    """Outlines of one class and group are one object, which something in front of it cuts up."""
    merged: dict[Hashable, Box] = {}
    for place, (box, group) in enumerate(parts):
        key = place if group is None else (box.name, group)
        if key in merged:
            points = [part for c in (merged[key].corners, box.corners) for part in (c[:2], c[2:])]
            box = box._replace(corners=around(points))
        merged[key] = box
    return list(merged.values())
