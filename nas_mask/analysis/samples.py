"""A model's detections beside the truth, as images for the report."""

import base64

import cv2
import numpy as np

from nas_mask.data.dataset import Dataset
from nas_mask.data.drawing import draw_boxes, encode_image
from nas_mask.data.images import load_image
from nas_mask.deploy.detector import Detector

_COUNT, _SIDE = 6, 480


def sample_pairs(detector: Detector, dataset: Dataset, split: str) -> list[dict[str, str]]:
    """Images spread from the emptiest to the most crowded, so that none is picked for its looks."""
    images = dataset.split(split)
    by_crowding = images[np.argsort(np.diff(dataset.starts)[images], kind="stable")]
    pairs = []
    for image in dict.fromkeys(
        by_crowding[((np.arange(_COUNT) + 0.5) * len(images) / _COUNT).astype(int)]
    ):
        pixels, truth = load_image(dataset.path(image)), dataset.truth(image)
        found, zoom = detector(pixels), _SIDE / max(pixels.shape)
        shown = cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        drawn = {
            "truth": draw_boxes(shown, truth.boxes * zoom, truth.labels),
            "found": draw_boxes(
                shown, found.boxes * zoom, found.labels, [f"{s:.2f}" for s in found.scores]
            ),
        }
        encoded = {key: base64.b64encode(encode_image(own)).decode() for key, own in drawn.items()}
        pairs.append({"file": dataset.files[image], **encoded})
    return pairs
