"""Colour jitter as one matrix per image."""

import numpy as np

from nas_mask.data.letterbox import GREY, PIXEL_SCALE

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_HUE_RADIANS, _SATURATION, _BRIGHTNESS, _LIFT = 0.2, 1.5, 1.35, 15


def colour_matrices(random: np.random.Generator, count: int, strength: float) -> np.ndarray:
    """[count, 4, 3] maps from a pixel's bytes (R, G, B, 255) to the network's input."""
    hue, saturation, brightness, lift = strength * random.uniform(-1, 1, (4, count))
    change = np.zeros((count, 3, 3))
    change[:, 0, 0] = 1
    change[:, 1, 1] = change[:, 2, 2] = _SATURATION**saturation * np.cos(_HUE_RADIANS * hue)
    change[:, 2, 1] = _SATURATION**saturation * np.sin(_HUE_RADIANS * hue)
    change[:, 1, 2] = -change[:, 2, 1]
    mixing = np.linalg.inv(_TO_YIQ) @ change @ _TO_YIQ * (_BRIGHTNESS**brightness)[:, None, None]
    offset = np.broadcast_to((_LIFT * lift - GREY)[:, None, None] / 255, (count, 1, 3))
    return (np.concatenate([mixing.swapaxes(1, 2), offset], 1) * PIXEL_SCALE).astype(np.float32)
