"""What tiles gain on frames that are too large for one input, and what their seams cost.

Usage: tiles.py FOLDER DATASET[,DATASET...] STEPS    The same command resumes.
The frames are made in FOLDER: a dataset's photographs, shrunk and scattered over wide backdrops.
`micro` trains on fit at the largest whole input and at the frames' own size, and is scored on
selection. The second model is then scored again without tiles.
"""

import json
import math
import sys
from pathlib import Path

import cv2
import numpy as np
from common import say, say_hardware
from levers import variant
from many import dataset_named, train_all

from nas_mask.data.cache import ImageCache
from nas_mask.data.images import load_image
from nas_mask.data.letterbox import to_input
from nas_mask.deploy.backends.pytorch import TorchRuntime
from nas_mask.metrics.accuracy import score_images
from nas_mask.models.checkpoint import Model
from nas_mask.models.decoding import HEADS, flatten
from nas_mask.models.detections import SCORING_THRESHOLD, detect

WIDTH, HEIGHT, FRAMES, SMALL_OBJECT = 8192, 1536, {"train": 48, "val": 8}, 12
WHOLE = "4096x768"


def make_frames(name, folder):
    """In YOLO's format. The lower quartile of the boxes comes to SMALL_OBJECT pixels."""
    dataset, random = dataset_named(name), np.random.default_rng(0)
    sides = np.sqrt((dataset.boxes[:, 2:] - dataset.boxes[:, :2]).prod(axis=1))
    zoom = min(1, SMALL_OBJECT / np.quantile(sides, 0.25))
    cell = math.ceil(zoom * dataset.sizes.max()) + 8
    places = [(x, y) for x in range(0, WIDTH - cell, cell) for y in range(0, HEIGHT - cell, cell)]
    for split, count in FRAMES.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for number, images in enumerate(np.array_split(dataset.split(split), count)):
            backdrop = random.integers(0, 256, (6, 32, 3), np.uint8)
            frame, rows = cv2.resize(backdrop, (WIDTH, HEIGHT)), []
            for image, (x, y) in zip(images, random.permutation(places), strict=False):
                photo = load_image(dataset.path(image))[..., ::-1]
                photo = cv2.resize(photo, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
                frame[y : y + photo.shape[0], x : x + photo.shape[1]] = photo
                boxes, labels, _ = dataset.truth(image)
                corners = (boxes.reshape(-1, 2, 2) * zoom + (x, y)) / (WIDTH, HEIGHT)
                for label, (start, end) in zip(labels, corners, strict=True):
                    rows.append(" ".join(map(str, [label, *(start + end) / 2, *end - start])))
            cv2.imwrite(f"{folder}/images/{split}/{split}{number}.jpg", frame)
            (folder / f"labels/{split}/{split}{number}.txt").write_text("\n".join(rows))
    settings = {"train": "images/train", "val": "images/val", "names": dataset.classes}
    (folder / "data.yaml").write_text(json.dumps(settings))


def without_tiles(checkpoint, dataset):
    model = Model.load(checkpoint)
    signature, runtime, found = model.signature, TorchRuntime(model.network), []
    cache, images = ImageCache(dataset, signature.size), dataset.split("selection")
    for image in images:
        maps = runtime(to_input(cache.image(image), signature.size))
        raw = flatten(np, maps, HEADS[signature.head])[0]
        found.append(detect(raw, signature, dataset.sizes[image], SCORING_THRESHOLD))
    return score_images(dataset, images, found).map


if __name__ == "__main__":
    root, names, steps = Path(sys.argv[1]).resolve(), sys.argv[2].split(","), int(sys.argv[3])
    say_hardware()
    for name in names:
        if not (root / name / "data.yaml").exists():
            make_frames(name, root / name)
    sizes = (WHOLE, f"{WIDTH}x{HEIGHT}")
    variants = [{"start": "micro", "heads": 4, "teacher": None, "size": own} for own in sizes]
    wanted = [variant(str(root / name), steps, own) for name in names for own in variants]
    for row in train_all(wanted, root / "log.jsonl", root):
        if row["size"] != WHOLE:
            checkpoint = root / f"{Path(row['key']).name}.ckpt"
            row["without_tiles"] = without_tiles(checkpoint, dataset_named(row["data"]))
        say(**row)
