"""What a model was trained on, so that it is never scored on those images unannounced."""

import base64
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from nas_mask.base.values import Value

_EXPORTED_IMAGES = 2000
_PRINT_BYTES = 6


class Provenance(Value):
    """It holds no path and no pixel: an image is known by a short hash of its file."""

    images: str  # the hashes, rising, in base64
    settings: dict[str, Any] = {}  # how the dataset was relabelled and split

    @classmethod
    def of(cls, digests: np.ndarray, settings: dict[str, Any], earlier: Sequence[Self]) -> Self:
        """`earlier` are those of the weights that the training started from."""
        prints = np.unique(np.concatenate([_prints(digests), *(own._prints() for own in earlier)]))
        return cls(images=base64.b64encode(prints.tobytes()).decode(), settings=settings)

    def covers(self, digests: np.ndarray) -> np.ndarray:
        """Which of these images it was trained on."""
        return np.isin(_prints(digests), self._prints())

    def thinned(self) -> Self:
        """Small enough for an export. Hashes are random, so the lowest are a fair sample."""
        return self.replace(images=self.images[: _EXPORTED_IMAGES * _PRINT_BYTES * 4 // 3])

    def _prints(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.images), f"S{_PRINT_BYTES}")


def _prints(digests: np.ndarray) -> np.ndarray:
    return digests.astype(">i8").view("S8").astype(f"S{_PRINT_BYTES}")
