"""What pre- and post-processing add to a network's time on 1280x720 frames, on one thread.

Usage: overhead.py DATA MODEL [MODEL ...]
The frames are val images of DATA, resized. `resize_ms` is the letterbox's resize alone.
"""

import sys
from functools import partial

import cv2
from common import say, say_hardware

from nas_mask.data.letterbox import fit
from nas_mask.data.source import DataSource
from nas_mask.deploy.benchmark import sample_images
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.targets import time_calls


def resize_all(frames, size):
    for frame in frames:
        fit(frame, size)


say_hardware()
images = sample_images(DataSource(path=sys.argv[1]).prepare(), "val")
frames = [cv2.resize(image, (1280, 720)) for image in images]
for path in sys.argv[2:]:
    detector = Detector.load(path, threads=1)
    size, count = detector.signature.size, len(frames)
    calls = [detector.network_call(), partial(detector, frames), partial(resize_all, frames, size)]
    network, whole, resize = time_calls("onnx-cpu", calls, 1.5)
    say(
        model=path, size=str(size), boxes=sum(len(own.scores) for own in detector(frames)) / count,
        network_ms=network, frame_ms=whole / count, resize_ms=resize / count,
        added=whole / count / network - 1,
    )  # fmt: skip
