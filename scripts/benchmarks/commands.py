"""Every command on a small and a large input: seconds for the command, and for its function.

The function's time includes the imports that its first call makes. Trainings are kept very short,
so that what is timed is everything around them. The large inputs need 45 GB of disk.
Usage: commands.py small|large FOLDER    FOLDER keeps the inputs for another time.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
from common import DATA, ROOT, enlarge, say, say_hardware

from nas_mask.base.machine import CACHE_VARIABLE

sys.path.append(str(ROOT / "tests"))
from synthetic import fill_run

# Images, those of them in val, trials, and frames of 640 x 360 video.
SIZES = {"small": (700, 141, 10, 300), "large": (50_000, 500, 2000, 9000)}
TIMED_MAIN = """
import sys, time
from nas_mask import api
from nas_mask.cli.main import main

name, find = sys.argv.pop(1), api.__getattr__

def timed(*arguments, **options):
    began = time.perf_counter()
    try:
        return find(name)(*arguments, **options)
    finally:
        print("\\n", time.perf_counter() - began, file=sys.stderr)

setattr(api, name, timed)
main()
"""


def write_video(path, frames):
    photos = sorted((DATA / "masks-voc/JPEGImages").iterdir())
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 360))
    for number in range(frames):
        if number % 30 == 0:
            scene = cv2.resize(cv2.imread(str(photos[number // 30 % len(photos)])), (700, 360))
        writer.write(scene[:, 2 * (number % 30) :][:, :640].copy())
    writer.release()


def timed(name, *arguments, note=""):
    function = {"eval": "evaluate"}.get(name, name)
    command = [sys.executable, "-c", TIMED_MAIN, function, name, *map(str, arguments), "--json"]
    began = time.perf_counter()
    ended = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if ended.returncode:
        sys.exit(ended.stderr)
    json.loads(ended.stdout)
    inside = float(ended.stderr.split()[-1])
    say(command=f"{name} {note}".strip(), seconds=round(seconds, 2), function=round(inside, 2))


def time_all(data, video, trials, out):
    run, model, short = out / "run", out / "shipped/model.onnx", ["--steps", 20]
    timed("info", "nano" if trials < 100 else "yolov4")
    timed("data", data)
    timed("train", "nano", data, "--out", out / "nano", "--steps", 300, note="300 steps")
    timed("export", out / "nano", "--out", model.parent)
    timed("eval", model, data)
    timed("bench", model, note="model")
    most = ["--max-frames", 9000]
    timed("predict", model, data / "JPEGImages", "--out", out / "images", *most, note="images")
    timed("predict", model, video, "--out", out / "video", *most, note="video")
    timed("monitor", model, video, "--compliant", "with_mask", *most)
    timed("search", data, "--out", run, "--trials", 2, "--trial-steps", 20)
    timed("finalize", run, "--trial", 0, *short)
    timed("compare", run, "--trial", 0, *short, "--seeds", 1, "--rates", 1)
    timed("ablate", "db-yolo", data, "--out", out / "ablation", "--steps", 2, "--size", 320)
    fill_run(run, trials - 2)
    for name in ("status", "front", "report"):
        timed(name, run)
    timed("submit", run, "--dry-run")
    timed("worker", run, note="closing a run")
    timed("bench", run, note="run")


size, inputs = sys.argv[1], Path(sys.argv[2]) / sys.argv[1]
images, val_images, trials, frames = SIZES[size]
if not (inputs / "video.mp4").exists():
    shutil.rmtree(inputs, ignore_errors=True)
    enlarge(inputs / "data", images, val_images)
    write_video(inputs / "video.mp4", frames)
say_hardware()
with tempfile.TemporaryDirectory(dir=inputs) as scratch:
    os.environ[CACHE_VARIABLE] = f"{scratch}/cache"
    time_all(inputs / "data", inputs / "video.mp4", trials, Path(scratch))
