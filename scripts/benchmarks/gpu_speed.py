"""On one GPU: images a second against the peer, trials an hour against eager ones, and a search.

Usage: gpu_speed.py [images] [trials] [search] [long_search]
The last is on hardhat, for SEARCH_TIME (8m).
"""

import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
import pynvml as nvml
from common import DATA, as_yolo, ours, peer, say, say_hardware

from nas_mask.analysis.gain import search_gain
from nas_mask.search.front import entries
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
    return [(round(e["map"], 3), round(e["latency_ms"], 2), e["params"], e["size"]) for e in front]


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


def search(scratch, data="masks-voc", time="80s"):
    """The device's use is the driver's own figure, over the whole command."""
    nvml.nvmlInit()
    card, busy = nvml.nvmlDeviceGetHandleByIndex(0), []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(ours, "search", DATA / data, "--out", scratch, "--time", time)
        while wait([running], 0.5).not_done:
            busy.append(nvml.nvmlDeviceGetUtilizationRates(card).gpu)
    (best, wall), status = running.result(), ours("status", scratch)[0]
    run, tenths = Run(scratch), [round(own.mean()) for own in np.array_split(busy, 10)]
    trained = [own for own in entries(run) if own.weights_of is None]
    say(search=data, seconds=wall, steps=status["trial_steps"], trials=status["trials"])
    say(trained_per_hour=3600 * len(trained) / wall, busy=np.mean(busy), busy_by_tenth=tenths)
    say(gain=str(search_gain(run)), front=in_short(best))


PARTS = {"images": images_per_second, "trials": trials, "search": search}
PARTS["long_search"] = partial(search, data="hardhat", time=os.environ.get("SEARCH_TIME", "8m"))

say_hardware()
for part in sys.argv[1:] or ("images", "search"):
    with tempfile.TemporaryDirectory() as folder:
        PARTS[part](Path(folder))
