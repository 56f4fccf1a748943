"""Close-ups of the places where models went wrong. The page draws the marks on them."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np

from nas_mask.analysis.errors import Mistake
from nas_mask.base.errors import UserError
from nas_mask.base.files import MIB
from nas_mask.data.dataset import Dataset
from nas_mask.data.images import load_image

MAX_PHOTOS, MAX_BYTES = 600, 6 * MIB
_SIDE = 256
_LEAST_WINDOW, _CONTEXT = 64, 2.2  # in the image's pixels; in sides of the boxes


class Window(NamedTuple):
    """A square part of an image, which may reach past its edges."""

    image: int
    left: int
    top: int
    side: int

    @classmethod
    def around(cls, mistake: Mistake, dataset: Dataset) -> "Window":
        """Snapped to a coarse grid, so that models that make the same mistake share a photo."""
        size = dataset.sizes[mistake.image]
        corners = np.reshape([*(mistake.labelled or ()), *(mistake.detected or ())], (-1, 2))
        corners = corners.clip(0, size)
        low, high = corners.min(axis=0), corners.max(axis=0)
        wanted = max(_LEAST_WINDOW, _CONTEXT * (high - low).max())
        side = min(2 ** (np.ceil(2 * np.log2(wanted)) / 2), size.max())
        start = np.round(((low + high) / 2 - side / 2) / (side / 8)) * (side / 8)
        start = np.where(side < size, start.clip(0, size - side), (size - side) / 2)
        return cls(mistake.image, int(start[0]), int(start[1]), int(side))

    @property
    def key(self) -> str:
        return "-".join(map(str, self))


def take_photos(dataset: Dataset, windows: Sequence[Window]) -> tuple[dict[str, str], str | None]:
    """JPEGs in base64 by key, for as many of the first as fit. Also why an image failed, if any."""
    wanted, by_image, problems = list(dict.fromkeys(windows))[:MAX_PHOTOS], defaultdict(list), []
    for window in wanted:
        by_image[window.image].append(window)

    def cut(image: int) -> dict[Window, str]:
        try:
            pixels = load_image(dataset.path(image), dataset.digests[image])
        except UserError as error:  # a copied run may have no images beside it
            problems.append(str(error))
            return {}
        return {window: _jpeg(pixels, window) for window in by_image[image]}

    with ThreadPoolExecutor(2) as readers:
        taken = {w: jpeg for own in readers.map(cut, by_image) for w, jpeg in own.items()}
    photos, room = {}, MAX_BYTES
    for window in filter(taken.__contains__, wanted):
        if (room := room - len(taken[window])) >= 0:
            photos[window.key] = taken[window]
    return photos, min(problems, default=None)


def _jpeg(pixels: np.ndarray, window: Window) -> str:
    _, left, top, side = window
    part = pixels[max(top, 0) : top + side, max(left, 0) : left + side]
    before = max(-top, 0), max(-left, 0)
    margins = [(own, side - own - length) for own, length in zip(before, part.shape, strict=False)]
    part = np.pad(part, [*margins, (0, 0)], constant_values=128)
    if side > _SIDE:
        part = cv2.resize(part, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    encoded = cv2.imencode(".jpg", part[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return base64.b64encode(encoded.tobytes()).decode()
