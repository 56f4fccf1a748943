"""Indexing, start-up, step time and memory as a dataset grows. 50,000 images need 18 GB of disk.

Usage: scale.py [IMAGES ...]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from common import DATA, ours, say, say_hardware

MASKS = DATA / "masks-voc"
VAL_IMAGES = 141


def enlarge(folder, count):
    """Copies of masks-voc's images under random lighting, so that none is another's duplicate."""
    originals = sorted((MASKS / "JPEGImages").iterdir())
    decoded = [cv2.imread(str(path)) for path in originals]
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)

    def write(number):
        image, stem = decoded[number % len(decoded)], originals[number % len(decoded)].stem
        light = np.random.default_rng(number).integers(100, 256, (4, 4, 3), np.uint8)
        lit = cv2.multiply(image, cv2.resize(light, image.shape[1::-1]), scale=1 / 255)
        cv2.imwrite(f"{folder}/JPEGImages/{number}.jpg", lit, [cv2.IMWRITE_JPEG_QUALITY, 90])
        shutil.copyfile(f"{MASKS}/Annotations/{stem}.xml", f"{folder}/Annotations/{number}.xml")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, range(count)))
    for split, numbers in (("val", range(VAL_IMAGES)), ("train", range(VAL_IMAGES, count))):
        (folder / f"ImageSets/Main/{split}.txt").write_text("\n".join(map(str, numbers)))
    os.sync()
    time.sleep(2)  # files changed within the last two seconds are never remembered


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
        enlarge(data := scratch / "data", count)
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
