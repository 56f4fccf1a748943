"""`nano` beside YOLO26n in ONNX Runtime, and what each export format keeps of its mAP.

Usage: inference.py [CHECKPOINT]    Without one, `nano` is first trained for 45 s.
"""

import sys
import tempfile
from pathlib import Path

from common import DATA, ours, say, say_hardware
from end_to_end import end_to_end_ms, yolo26n

from nas_mask.data.source import DataSource
from nas_mask.deploy.benchmark import sample_images
from nas_mask.deploy.detector import Detector

MASKS = DATA / "masks-voc"

say_hardware()
with tempfile.TemporaryDirectory() as folder:
    scratch = Path(folder)
    checkpoints = sys.argv[1:] or [
        ours("train", "nano", MASKS, "--out", scratch, "--time", 45)[0]["checkpoint"]
    ]
    options = ["--data", MASKS, "--out", scratch, "--format", "onnx,onnx-int8,ncnn,ncnn-fp16"]
    for name, own in ours("export", checkpoints[0], *options)[0].items():
        figures = {
            key: own[key] for key in ("map", "checkpoint_map", "latency_ms", "end_to_end_ms")
        }
        say(format=name, **figures, overhead=own["end_to_end_ms"] / own["latency_ms"] - 1)
    detector = Detector.load(scratch / "model.onnx", threads=1)
    images = sample_images(DataSource(path=str(MASKS)).read(), "val")
    nano, yolo = end_to_end_ms([detector, yolo26n(scratch)], images, 3)
    say(nano_ms=nano, size=str(detector.signature.size), yolo26n_ms=yolo, ratio=yolo / nano)
