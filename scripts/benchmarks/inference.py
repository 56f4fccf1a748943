"""Each export format's mAP and speed on one thread, on val images and on 1280x720 frames.

Usage: inference.py FOLDER [CHECKPOINT]
The formats are exported to FOLDER unless they are there already, so the timing can be repeated.
FORMATS in the environment names fewer.
Without a checkpoint, `nano` is first trained on `masks-voc` for 1,200 steps.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from common import DATA, ours, say, say_hardware

from nas_mask.api.model_data import dataset_for
from nas_mask.deploy.benchmark import sample_images
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.targets import time_calls

FORMATS = "onnx,onnx-e2e,onnx-int8,ncnn,ncnn-int8,openvino,openvino-int8,litert,litert-int8"

say_hardware()
folder = Path(sys.argv[1])
checkpoint = Path(sys.argv[2]) if sys.argv[2:] else folder / "nano/model.ckpt"
if not checkpoint.exists():
    ours("train", "nano", DATA / "masks-voc", "--out", checkpoint.parent, "--steps", 1200)
if not (listing := folder / "exports.json").exists():
    formats = os.environ.get("FORMATS", FORMATS)
    listing.write_text(
        json.dumps(ours("export", checkpoint, "--out", folder, "--format", formats)[0])
    )
exports = json.loads(listing.read_text())
images = sample_images(dataset_for(checkpoint, None, None), "val")
frames = [cv2.resize(image, (1280, 720)) for image in images]
detectors = [Detector.load(own["path"], threads=1) for own in exports.values()]
calls = [own.network_call() for own in detectors]
calls += [partial(own, given) for given in (images, frames) for own in detectors]
times = np.reshape(time_calls("onnx-cpu", calls, 0.6), (3, -1)).T / [1, len(images), len(frames)]
by_format = dict(zip(exports, times, strict=True))
for name, (network, image, frame) in by_format.items():
    gains = (by_format[name.removesuffix("-int8")] / by_format[name]).round(2).tolist()
    say(
        format=name, map=exports[name]["map"], checkpoint_map=exports[name]["checkpoint_map"],
        network_ms=network, image_ms=image, frame_ms=frame, added_to_frame=frame / network - 1,
        speedups_over_float=gains,
    )  # fmt: skip
