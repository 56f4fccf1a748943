"""The default commands on one dataset, beside the COCO-started YOLO that peer.py records.

Usage: yardsticks.py OUT DATASET [SPEEDUP ...]    By default 3 (6 on masks-voc) and 1.

It runs `search --time 30m`, unless OUT/DATASET/run exists. For each speed-up, the model with the
best selection score among those that fast is finalized and exported; val is scored only then.
Times are end to end, in ONNX Runtime on one thread, in one pass. Without peer.py's file in OUT,
the YOLO is timed untrained, which spares it NMS, and has no score.
"""

import json
import sys
from pathlib import Path

from common import DATA, YARDSTICKS, ours, peer, say, say_hardware

from nas_mask.deploy.benchmark import load_for_timing, sample_images, time_detectors
from nas_mask.deploy.detector import Detector
from nas_mask.models.checkpoint import Model
from nas_mask.search.front import front
from nas_mask.search.run import Run

_, out, name, *wanted = sys.argv
folder = Path(out).absolute() / name
say_hardware()
if not (folder / "run").exists():
    ours("search", DATA / name, "--out", folder / "run", "--time", "30m")
run, trained = Run(folder / "run"), folder / "fit/weights/last.onnx"
images, best = sample_images(run.dataset, "val"), front(run)


def rival_for(size):
    """It gets a rectangular input wherever we have one."""
    side = YARDSTICKS[name][1]["imgsz"]
    shape = [-32 * (-side * own // max(size) // 32) for own in size[::-1]]
    if trained.exists() and size.width == size.height:
        return Detector.load(trained, threads=1)
    made = peer("export", "yolov5n.yaml", folder / "untrained", len(run.dataset.classes), shape)
    return Detector.load(made["path"], threads=1)


def speedups(detectors):
    rival = rival_for(detectors[-1].signature.size)
    *times, rivals = (
        s.end_to_end_ms for s in time_detectors("onnx-cpu", [*detectors, rival], images)
    )
    return [(own, rivals / own) for own in times]


models = [Model.load(Path(entry.checkpoint)) for entry in best]
timed = speedups([load_for_timing(model, "onnx-cpu", run.dataset) for model in models])
for entry, (ms, ratio) in zip(best, timed, strict=True):
    say(trial=entry.trial, selection=entry.map, size=entry.size, ms=ms, speedup=ratio)
for least in map(float, wanted or (6 if name == "masks-voc" else 3, 1)):
    fast = [entry for entry, (_, ratio) in zip(best, timed, strict=True) if ratio >= least]
    trial = max(fast, key=lambda entry: entry.map).trial
    _, seconds = ours("finalize", run.folder, "--trial", trial)
    exported = ours("export", run.folder, "--trial", trial, "--out", folder / str(trial))[0]["onnx"]
    ((ms, ratio),) = speedups([Detector.load(exported["path"], threads=1)])
    figures = {key: exported[key] for key in ("split", "map50", "map", "steps")}
    say(wanted=least, trial=trial, **figures, seconds=seconds, ms=ms, speedup=ratio)
if trained.exists():
    scored = ours("eval", trained, DATA / name)[0]
    say(peer=json.dumps(YARDSTICKS[name]), map50=scored["map50"], map=scored["map"])
