"""The `demo` dataset: drawn faces, with, without and with a slipped mask."""

from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from nas_mask.base.errors import DiskError
from nas_mask.base.machine import cache_dir
from nas_mask.base.nfs import list_now

CLASSES = ("mask", "no_mask", "mask_incorrect")
_COUNTS = {"train": 240, "val": 60, "test": 60}
_SKINS = np.array([(180, 205, 240), (130, 170, 220), (95, 135, 190), (70, 100, 150)])
_MASKS = np.array([(240, 205, 140), (245, 245, 245), (190, 220, 130)])


def demo_folder() -> Path:
    folder = cache_dir() / "demo-1"
    if not _is_whole(folder):
        try:
            with FileLock(f"{folder}.lock"):
                if not _is_whole(folder):  # or another process was faster
                    (folder / "data.yaml").unlink(missing_ok=True)  # it is written last
                    draw_dataset(folder, _COUNTS)
        except OSError as error:
            advice = "choose another folder with --cache-dir"
            raise DiskError(f"{folder}: cannot be written ({error.strerror}); {advice}") from error
    return folder


def _is_whole(folder: Path) -> bool:
    """Cleaners of temporary folders remove files one by one."""
    kinds = (("images", "jpg"), ("labels", "txt"))
    return (folder / "data.yaml").exists() and all(
        {f"{split}_{number:03}.{suffix}" for number in range(count)}
        <= set(list_now(folder / kind / split))
        for split, count in _COUNTS.items()
        for kind, suffix in kinds
    )


def draw_dataset(folder: Path, counts: dict[str, int], seed: int = 0) -> None:
    """Writes a YOLO dataset with `counts` images per split."""
    random = np.random.default_rng(seed)
    for split, count in counts.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            image, rows = draw_scene(random)
            name = f"{split}_{number:03}"
            cv2.imencode(".jpg", image)[1].tofile(folder / "images" / split / f"{name}.jpg")
            (folder / "labels" / split / f"{name}.txt").write_text("".join(rows))
    lines = [f"{split}: images/{split}\n" for split in counts]
    (folder / "data.yaml").write_text("".join(lines) + f"names: [{', '.join(CLASSES)}]\n")


def draw_scene(random: np.random.Generator) -> tuple[np.ndarray, list[str]]:
    width, height = (256, 192) if random.random() < 0.7 else (192, 256)
    patches = random.integers(30, 220, (4, 4, 3), np.uint8)
    image = cv2.resize(patches, (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(6):
        corner = random.integers(0, 256, 2)
        other = corner + random.integers(8, 60, 2)
        cv2.rectangle(
            image, corner.tolist(), other.tolist(), random.integers(0, 256, 3).tolist(), -1
        )
    rows = []
    cells = [(x, y) for x in range(0, width, 64) for y in range(0, height, 64)]
    for left, top in random.permutation(cells)[: random.integers(1, 6)].tolist():
        radius = int(random.integers(11, 25))
        tall = round(radius * 1.25)
        x = left + int(random.integers(radius, 65 - radius))
        y = top + int(random.integers(tall, 65 - tall))
        label = int(random.choice(3, p=[0.5, 0.3, 0.2]))
        _draw_face(image, x, y, radius, tall, CLASSES[label], random)
        rows.append(f"{label} {x / width} {y / height} {2 * radius / width} {2 * tall / height}\n")
    return image, rows


def _draw_face(
    image: np.ndarray,
    x: int,
    y: int,
    radius: int,
    tall: int,
    kind: str,
    random: np.random.Generator,
) -> None:
    def oval(across: float, down: float, wide: float, high: float, colour: list[int]) -> None:
        centre = (round(x + across * radius), round(y + down * tall))
        axes = (round(wide * radius), round(high * tall))
        cv2.ellipse(image, centre, axes, 0, 0, 360, colour, -1, cv2.LINE_AA)

    oval(0, 0, 1, 1, random.choice(_SKINS).tolist())
    oval(0, -0.75, 0.7, 0.25, random.integers(10, 80, 3).tolist())
    for side in (-0.4, 0.4):
        oval(side, -0.2, 0.14, 0.1, [30, 30, 30])
    oval(0, 0.35, 0.4, 0.1, [60, 50, 170])
    if kind == "mask":
        oval(0, 0.45, 0.85, 0.45, random.choice(_MASKS).tolist())
    elif kind == "mask_incorrect":
        oval(0, 0.78, 0.65, 0.22, random.choice(_MASKS).tolist())
