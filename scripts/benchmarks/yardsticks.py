"""The default commands on one dataset, beside the COCO-started YOLO that peer.py records.

Usage: yardsticks.py OUT DATASET [SPEEDUP ...]    By default 3 (6 on masks-voc) and 1.

It runs `search --time 30m`, unless OUT/DATASET/run exists. Each speed-up becomes the largest
--max-latency that keeps to it, whose pick is finalized and exported; val is scored only then.
Times are end to end, in ONNX Runtime on one thread, in one pass. Without peer.py's file in OUT,
the YOLO is timed untrained, which spares it NMS, and has no score. The same command resumes.
The figures also go to OUT/DATASET.json, which yardsticks_plot.py draws.
"""

import json
import sys
from pathlib import Path

from common import DATA, YARDSTICKS, ours, peer, say, say_hardware, searched
from curves import score

from nas_mask.deploy.benchmark import load_for_timing, sample_images, time_detectors
from nas_mask.deploy.detector import Detector
from nas_mask.models.checkpoint import Model
from nas_mask.search.front import entries, leaders
from nas_mask.search.picking import pick_winners
from nas_mask.search.run import Run

_, out, name, *wanted = sys.argv
folder = Path(out).absolute() / name
say_hardware()
run, trained = Run(searched(DATA / name, folder / "run", "30m")), folder / "fit/weights/last.onnx"
images, best = sample_images(run.dataset, "val"), leaders(run, entries(run))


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
kept = {"front": [], "finalists": [], "trial_steps": run.experiment.trial_steps}
for entry, (ms, ratio) in zip(best, timed, strict=True):
    kept["front"].append({"trial": entry.trial, "ms": ms, "speedup": ratio})
    say(**kept["front"][-1], selection=entry.map, size=entry.size, weights_of=entry.owner)
for least in map(float, wanted or (6 if name == "masks-voc" else 3, 1)):
    too_slow = min((n for n, (_, ratio) in enumerate(timed) if ratio < least), default=len(best))
    limit = max(entry.latency_ms for entry in best[:too_slow])
    trial = pick_winners(run, max_latency=limit, prefer_finalists=False)[0].trial
    ours("finalize", run.folder, "--trial", trial)
    exported = ours("export", run.folder, "--trial", trial, "--out", folder / str(trial))[0]["onnx"]
    ((ms, ratio),) = speedups([Detector.load(exported["path"], threads=1)])
    figures = {key: exported[key] for key in ("split", "map50", "map", "steps")}
    kept["finalists"].append(
        {"wanted": least, "trial": trial, "ms": ms, "speedup": ratio} | figures
    )
    say(**kept["finalists"][-1])
for row, model in zip(kept["front"], models, strict=True):  # after every pick
    row["map"] = score(model, run.dataset, "val").map
if trained.exists():
    scored = ours("eval", trained, DATA / name)[0]
    kept["peer"] = {"epochs": YARDSTICKS[name][0], "map50": scored["map50"], "map": scored["map"]}
    say(peer=json.dumps(YARDSTICKS[name]), **kept["peer"])
folder.with_suffix(".json").write_text(json.dumps(kept))
