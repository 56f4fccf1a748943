"""Records the COCO-started YOLO on each yardstick: trained on train, and scored on val.

Usage: peer.py OUT [DATASET ...]    The same command resumes, and only scores what is trained.
PEER_WEIGHTS names an official .pt file, such as yolo11n.pt, in place of the YOLOv5n stand-in.
PEER_CONVERGED=1 trains for 100 epochs at 640; give it an OUT of its own.
"""

import json
import os
import sys
from pathlib import Path

from common import DATA, YARDSTICKS, as_yolo, ours, peer, say, say_hardware

WEIGHTS = Path(os.environ.get("PEER_WEIGHTS", DATA.parent / "peer" / "yolov5n-coco.safetensors"))

say_hardware()
for name in sys.argv[2:] or YARDSTICKS:
    (epochs, settings), folder = YARDSTICKS[name], Path(sys.argv[1]).absolute() / name
    if not (model := folder / "fit/weights/last.onnx").exists():
        data = folder / "data/data.yaml"
        data = data if data.exists() else as_yolo(DATA / name, data.parent)
        peer("finetune", data, folder, epochs, WEIGHTS.absolute(), json.dumps(settings))
    scored, speed = (
        ours("eval", model, DATA / name)[0],
        ours("bench", model, "--data", DATA / name)[0],
    )
    figures = {key: (scored | speed)[key] for key in ("map50", "map", "size", "end_to_end_ms")}
    say(data=name, weights=WEIGHTS.name, epochs=epochs, **figures)
