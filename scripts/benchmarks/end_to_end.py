"""From image to detections on one thread, for our detectors and for YOLO26n at input 320."""

from pathlib import Path

import numpy as np
from common import peer

from nas_mask.data.letterbox import letterbox
from nas_mask.data.shape import InputShape
from nas_mask.deploy.backends.onnx import OnnxRuntime
from nas_mask.deploy.targets import time_calls


def end_to_end_ms(detectors, images, seconds):
    calls = [lambda own=own: [own(image) for image in images] for own in detectors]
    return np.array(time_calls("onnx-cpu", calls, seconds)) / len(images)


def yolo26n(scratch):
    """Untrained, so that nothing passes the threshold and it has no NMS to pay for."""
    runtime = OnnxRuntime(Path(peer("export", "yolo26n.yaml", scratch, 3)["path"]))
    size = InputShape(320, 320)
    return lambda image: np.flatnonzero(runtime(letterbox(image, size))[0][0, 4:].max(0) > 0.25)
