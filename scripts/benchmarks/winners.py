"""A search's winners at two speed limits, finalized for 10 minutes each, beside YOLO26n.

They are picked by their selection scores and end-to-end times; val is scored only afterwards.
Usage: winners.py RUN    The 30-minute search is run first, unless that folder exists.
"""

import sys
import tempfile
from pathlib import Path

from common import ours, say, say_hardware, search_masks
from end_to_end import end_to_end_ms, yolo26n

from nas_mask.deploy.benchmark import sample_images
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.targets import load_on
from nas_mask.models.checkpoint import Model
from nas_mask.search.front import front
from nas_mask.search.run import Run

FINALISTS = {5: 2, 1: 1}  # how many, at least so many times as fast as YOLO26n


say_hardware()
if not Path(sys.argv[1]).exists():
    search_masks(sys.argv[1], "halving", "30m", space="default")
run = Run(sys.argv[1])
best, images = front(run), sample_images(run.dataset, "val")
with tempfile.TemporaryDirectory() as scratch:
    rival = yolo26n(scratch)
    models = [Model.load(run.folder / entry.checkpoint) for entry in best]
    detectors = [Detector(load_on("onnx-cpu", own.network), own.signature) for own in models]
    *times, rivals = end_to_end_ms([*detectors, rival], images, 0.5)
    speedups = {entry.trial: rivals / own for entry, own in zip(best, times, strict=True)}
    say(speedups={trial: round(speedup, 2) for trial, speedup in speedups.items()})
    ranked = [entry.trial for entry in sorted(best, key=lambda entry: -entry.map)]
    winners = [
        trial
        for least, count in FINALISTS.items()
        for trial in [own for own in ranked if speedups[own] >= least][:count]
    ]
    named = [word for trial in winners for word in ("--trial", trial)]
    ours("finalize", run.folder, *named, "--time", "10m", "--device", "cpu")
    exports = [
        ours("export", run.folder, "--trial", trial, "--out", f"{scratch}/{trial}")[0]["onnx"]
        for trial in winners
    ]
    shipped = [Detector.load(own["path"], threads=1) for own in exports]
    *times, rivals = end_to_end_ms([*shipped, rival], images, 3)
    for trial, export, detector, own in zip(winners, exports, shipped, times, strict=True):
        figures = {key: export[key] for key in ("split", "map50", "map", "steps")}
        say(trial=trial, size=str(detector.signature.size), **figures, ms=own, speedup=rivals / own)
    say(yolo26n_ms=rivals)
