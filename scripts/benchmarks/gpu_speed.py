"""On one GPU: images a second against the peer, trials an hour against eager ones, and a search.

Usage: gpu_speed.py [images] [trials] [search] [long_search]    The last takes 8 minutes itself.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import DATA, as_yolo, ours, peer, say, say_hardware

from nas_mask.search.run import Run

MASKS, BATCH, TRAIN_IMAGES = DATA / "masks-voc", 16, 559
PEER_GMACS = 0.81  # YOLO11n at 320: a quarter of its 6.5 GFLOPs at 640, halved


def images_per_second(scratch):
    epochs = peer("train", as_yolo(MASKS, scratch / "data"), scratch, 6, "0")["epoch_seconds"]
    theirs = TRAIN_IMAGES / min(epochs)
    # As many MACs as the peer, on whole 320 px canvases instead of crops.
    widths = {"widths": [48, 64, 96], "neck_widths": [48, 48, 32, 16], "width": 1.75}
    rest = {"after_spp": "k1 48", "heads": 4, "head_conv": "standard"}
    (scratch / "wide.yaml").write_text(json.dumps(widths | rest))
    (scratch / "whole.yaml").write_text(json.dumps({"crops": False, "batch": BATCH}))
    options = ["--out", scratch / "wide", "--recipe", scratch / "whole.yaml", "--steps", 3000]
    result, _ = ours("train", scratch / "wide.yaml", MASKS, *options)
    rate = BATCH * result["steps"] / result["seconds"]  # warm-up and capture included
    gmacs = result["macs"] / 1e9
    say(
        ours=rate,
        peer=theirs,
        ratio=rate / theirs,
        gmacs=gmacs,
        peer_gmacs=PEER_GMACS,
        peer_epochs=epochs,
    )


def in_short(front):
    return [(round(e["map"], 3), round(e["latency_ms"], 2), e["params"]) for e in front]


def trials_per_hour(out, trials, *options, **environment):
    budget = ["--trials", trials, "--trial-steps", 1000, "--strategy", "random"]
    best, wall = ours("search", MASKS, "--out", out, *budget, *options, environment=environment)
    results = [record.result for record in Run(out).records() if record.state == "complete"]
    began = min(r.finished - r.seconds - r.startup_seconds - r.scoring_seconds for r in results)
    rate = 3600 * len(results) / (max(result.finished for result in results) - began)
    means = {
        key: sum(getattr(result, key) for result in results) / len(results)
        for key in ("startup_seconds", "seconds", "scoring_seconds")
    }
    front = in_short(best)
    say(search=out.name, trials=len(results), per_hour=rate, wall=wall, **means, front=front)
    return rate


def trials(scratch):
    eager = trials_per_hour(scratch / "eager", 2, "--workers", 1, NAS_MASK_CUDA_GRAPHS="0")
    say(trials_ratio=trials_per_hour(scratch / "default", 30) / eager)


def search(scratch, time="70s"):
    best, wall = ours("search", MASKS, "--out", scratch, "--time", time, "--trial-steps", 1000)
    counts = ours("status", scratch)[0]["trials"]
    per_hour = {state: round(3600 * count / wall) for state, count in counts.items()}
    say(search=time, per_hour=per_hour, front=in_short(best))


PARTS = {"images": images_per_second, "trials": trials, "search": search}
PARTS["long_search"] = partial(search, time="8m")

say_hardware()
for part in sys.argv[1:] or ("images", "trials", "search"):
    with tempfile.TemporaryDirectory() as folder:
        PARTS[part](Path(folder))
