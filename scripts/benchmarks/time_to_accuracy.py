"""Our whole `train nano` command, in a fraction of the tuned peer's training time.

Three of the peer's epochs are timed here and now; its accuracy is from its recorded full runs.
Usage: time_to_accuracy.py [DATASET ...]    SEEDS=0,1,2 in the environment names the seeds.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from common import DATA, as_yolo, ours, peer, say, say_hardware

# Dataset -> the tuned peer's epochs, its val mAP50 and mAP50-95, and the fractions that we get.
PEER = {
    "masks-voc": (70, 0.559, 0.353, (30, 10)),
    "bccd": (50, 0.873, 0.568, (8,)),
    "roboflow-yolo": (70, 0.463, 0.220, (8,)),
}
SEEDS = os.environ.get("SEEDS", "0,1,2").split(",")


def train_seeds(name, seconds, scratch, **labels):
    runs = []
    for seed in SEEDS:
        out = scratch / f"{seconds:.0f}-{seed}"
        options = ["--out", out, "--time", f"{seconds:.1f}", "--seed", seed, "--device", "cpu"]
        result, wall = ours("train", "nano", DATA / name, *options)
        runs.append({"wall": wall, **{key: result[key] for key in ("map50", "map", "steps")}})
    means = {key: statistics.mean(run[key] for run in runs) for key in runs[0]}
    each = [round(run["map"], 3) for run in runs]
    say(
        data=name,
        **labels,
        budget=seconds,
        **means,
        slowest=max(r["wall"] for r in runs),
        each=each,
    )


say_hardware()
for name in sys.argv[1:] or PEER:
    epochs, map50, map_, fractions = PEER[name]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        timed = peer("train", as_yolo(DATA / name, scratch / "data"), scratch, 3, "cpu")
        # Its fastest epoch, so that any doubt favours the peer.
        total = epochs * min(timed["epoch_seconds"])
        say(data=name, peer_seconds=total, peer_map50=map50, peer_map=map_, **timed)
        for fraction in fractions:
            train_seeds(name, total / fraction, scratch, fraction=fraction)
