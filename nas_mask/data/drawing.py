"""Boxes and heat maps on RGB images."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.files import write_bytes

_PALETTE = [
    (0, 158, 115), (230, 159, 0), (86, 180, 233), (213, 94, 0),
    (204, 121, 167), (240, 228, 66), (0, 114, 178), (160, 160, 160),
]  # fmt: skip
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def class_colour(label: int) -> tuple[int, int, int]:
    return _PALETTE[label % len(_PALETTE)]


def draw_boxes(
    image: np.ndarray, boxes: np.ndarray, labels: np.ndarray, captions: Sequence[str] = ()
) -> np.ndarray:
    """On a copy. The first boxes end up on top."""
    canvas = np.array(image[..., :3], order="C")
    thickness = max(1, round(max(canvas.shape) / 320))
    scale = 0.2 + 0.12 * thickness
    for place in reversed(range(len(boxes))):
        left, top, right, bottom = np.rint(boxes[place]).astype(int).tolist()
        colour = class_colour(int(labels[place]))
        cv2.rectangle(canvas, (left, top), (right, bottom), colour, thickness)
        if captions:
            (width, height), _ = cv2.getTextSize(captions[place], _FONT, scale, 1)
            line = max(top, height + 3)
            cv2.rectangle(canvas, (left, line - height - 3), (left + width, line), colour, -1)
            cv2.putText(
                canvas, captions[place], (left, line - 2), _FONT, scale, (0, 0, 0), 1, cv2.LINE_AA
            )
    return canvas


def draw_heat(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """`heat` covers the image, with values from 0 to 1."""
    levels = cv2.resize((255 * heat).astype(np.uint8), image.shape[1::-1])
    colours = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    return cv2.addWeighted(image, 0.4, colours, 0.6, 0)


def encode_image(image: np.ndarray, suffix: str = ".jpg") -> bytes:
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def save_image(path: Path, image: np.ndarray) -> None:
    if path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise UserError(f"{path}: name a .jpg or .png file")
    write_bytes(path, encode_image(image, path.suffix))
