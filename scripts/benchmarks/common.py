"""What the benchmarks share: running our command and the peer, and copies of datasets."""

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

from nas_mask.base.machine import CACHE_VARIABLE, processor_name, usable_cores
from nas_mask.data.source import DataSource

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("NAS_MASK_DATASETS", ROOT.parent / "shared" / "data"))
CURVES = Path(__file__).with_name("curves.jsonl")
STRATEGIES_SPACE = Path(__file__).with_name("space.yaml")
PEER_VERSION = "8.4.190"
# The COCO-started YOLO's epochs and settings on each dataset.
YARDSTICKS = {
    "roadsigns": (20, {"imgsz": 320}),
    "aquarium": (50, {"imgsz": 448}),
    "masks-voc": (50, {"imgsz": 448, "cls_pw": 0.5}),
    "hardhat": (20, {"imgsz": 416}),
}
if os.environ.get("PEER_CONVERGED"):  # Ultralytics' own defaults, which need a GPU
    YARDSTICKS = {name: (100, own | {"imgsz": 640}) for name, (_, own) in YARDSTICKS.items()}


def say(**figures):
    rounded = {name: round(v, 4) if isinstance(v, float) else v for name, v in figures.items()}
    print(json.dumps(rounded), flush=True)


def say_hardware():
    import torch

    gpu = torch.cuda.get_device_name() if torch.cuda.device_count() else None
    say(processor=processor_name(), cores=usable_cores(), gpu=gpu, torch=torch.__version__)


def ours(*arguments, cache=None, environment=None):
    """Runs a whole command, by default with an empty cache. Returns its JSON and its seconds."""
    with tempfile.TemporaryDirectory() as empty:
        variables = os.environ | {CACHE_VARIABLE: str(cache or empty)} | (environment or {})
        command = [sys.executable, "-m", "nas_mask", *map(str, arguments), "--json"]
        start = time.perf_counter()
        ended = subprocess.run(command, env=variables, capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if ended.returncode:
        raise RuntimeError(ended.stderr)
    return json.loads(ended.stdout), seconds


def searched(data, run, time, *options):
    """The run's folder, after a search unless it exists."""
    if not run.exists():
        unfinished = run.with_suffix(".unfinished")  # resuming it would add to its time
        shutil.rmtree(unfinished, ignore_errors=True)
        ours("search", data, "--out", unfinished, "--time", time, *options)
        unfinished.rename(run)
    return run


def peer(*arguments):
    """Runs peer_job.py in the peer's own environment, which is made on first use."""
    python = os.environ.get("PEER_PYTHON") or ROOT / ".venv-peer" / "bin" / "python"
    if not Path(python).exists():
        subprocess.run([sys.executable, "-m", "venv", ROOT / ".venv-peer"], check=True)
        packages = [f"ultralytics=={PEER_VERSION}", "onnx", "onnxruntime", "onnxslim"]
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
    command = [python, Path(__file__).with_name("peer_job.py"), *map(str, arguments)]
    variables = os.environ | {"PYTHONPATH": os.environ.get("PEER_PYTHONPATH", "")}
    ended = subprocess.run(command, env=variables, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(ended.stdout[-1000:] + ended.stderr[-2000:])
    return json.loads(next(n for n in ended.stdout.splitlines()[::-1] if n.startswith("{")))


def as_yolo(source, folder):
    """A copy of a dataset's train and val in the peer's format. Returns its data.yaml."""
    dataset = DataSource(path=str(source)).read()
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for image in dataset.split(split):
            path = dataset.path(image)
            (folder / "images" / split / path.name).write_bytes(path.read_bytes())
            label_file = folder / "labels" / split / f"{path.stem}.txt"
            label_file.write_text(yolo_rows(dataset, image))
    settings = {"path": str(folder), "train": "images/train", "val": "images/val"}
    (folder / "data.yaml").write_text(json.dumps(settings | {"names": dataset.classes}))
    return folder / "data.yaml"


def yolo_rows(dataset, image):
    boxes, labels, _ = dataset.truth(image)
    corners = boxes.reshape(-1, 2, 2) / dataset.sizes[image]
    rows = zip(labels, corners.mean(1), corners[:, 1] - corners[:, 0], strict=True)
    return "".join(f"{label} {x} {y} {w} {h}\n" for label, (x, y), (w, h) in rows)


def enlarge(folder, count, val_images):
    """Copies of masks-voc's images under random lighting, so that none is another's duplicate."""
    masks = DATA / "masks-voc"
    originals = sorted((masks / "JPEGImages").iterdir())
    decoded = [cv2.imread(str(path)) for path in originals]
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)

    def write(number):
        image, stem = decoded[number % len(decoded)], originals[number % len(decoded)].stem
        light = np.random.default_rng(number).integers(100, 256, (4, 4, 3), np.uint8)
        lit = cv2.multiply(image, cv2.resize(light, image.shape[1::-1]), scale=1 / 255)
        cv2.imwrite(f"{folder}/JPEGImages/{number}.jpg", lit, [cv2.IMWRITE_JPEG_QUALITY, 90])
        shutil.copyfile(f"{masks}/Annotations/{stem}.xml", f"{folder}/Annotations/{number}.xml")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, range(count)))
    for split, numbers in (("val", range(val_images)), ("train", range(val_images, count))):
        (folder / f"ImageSets/Main/{split}.txt").write_text("\n".join(map(str, numbers)))
    os.sync()
    time.sleep(2)  # files changed within the last two seconds are never remembered
