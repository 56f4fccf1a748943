"""`nano` beside YOLO26n in ONNX Runtime, and what each export format keeps of its mAP.

Usage: inference.py [CHECKPOINT]    Without one, `nano` is first trained for 45 s.
"""

import sys
import tempfile
from pathlib import Path

from common import DATA, ours, peer, say, say_hardware

from nas_mask.deploy.runtimes import OnnxRuntime
from nas_mask.deploy.targets import network_call, time_calls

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
    files = [scratch / "model.onnx", Path(peer("export", "yolo26n.yaml", scratch, 3)["path"])]
    nano, yolo = time_calls("onnx-cpu", [network_call(OnnxRuntime(file), 320) for file in files], 3)
    say(nano_ms=nano, yolo26n_ms=yolo, ratio=yolo / nano)
