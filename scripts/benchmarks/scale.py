"""Indexing, start-up, step time and memory as a dataset grows. 50,000 images need 30 GB of disk.

Usage: scale.py [IMAGES ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import enlarge, ours, say, say_hardware


def train(data, scratch, steps):
    out = scratch / f"train{steps}"
    options = ["--out", out, "--steps", steps, "--cache-dir", scratch / "cache", "--device", "cpu"]
    command = [sys.executable, "-m", "nas_mask", "train", "nano", data, *options]
    began = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak = os.wait4(process.pid, 0)[2].ru_maxrss
    return json.loads((out / "result.json").read_text()), time.perf_counter() - began, peak // 1024


say_hardware()
for count in map(int, sys.argv[1:] or (700, 7000, 50000)):
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        enlarge(data := scratch / "data", count, val_images=141)
        cold, warm = (ours("data", data, cache=scratch / "cache")[1] for _ in range(2))
        first_wall = train(data, scratch, 1)[1]
        result, _, peak = train(data, scratch, 300)
        say(
            images=count,
            index_seconds=cold,
            unchanged_seconds=warm,
            first_train_seconds=first_wall,
            to_first_step_seconds=result["startup_seconds"],
            step_ms=1000 * result["seconds"] / result["steps"],
            scoring_seconds=result["scoring_seconds"],
            peak_mib=peak,
            cache_mib=sum(path.stat().st_size for path in scratch.glob("cache/*")) // 2**20,
        )
