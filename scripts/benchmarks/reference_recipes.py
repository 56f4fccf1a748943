"""SMD-YOLO and DB-YOLO under our recipe and under their papers', for 5 minutes each at input 320.

Each training gets two cores; as many run at once as the machine has pairs.
"""

import os
import tempfile
from itertools import product
from multiprocessing import Pool, Queue

from common import DATA, ours, say, say_hardware


def take_two_cores(pairs):
    os.sched_setaffinity(0, pairs.get())


def train(preset, recipe):
    with tempfile.TemporaryDirectory() as out:
        options = ["--out", out, "--time", "5m", "--size", 320, "--recipe", recipe]
        result, wall = ours("train", preset, DATA / "masks-voc", *options, "--device", "cpu")
    say(
        preset=preset, recipe=recipe, wall=wall, **{k: result[k] for k in ("map50", "map", "steps")}
    )


if __name__ == "__main__":
    say_hardware()
    cores, pairs = sorted(os.sched_getaffinity(0)), Queue()
    for start in range(0, len(cores) - 1, 2):
        pairs.put(cores[start : start + 2])
    with Pool(min(4, len(cores) // 2), take_two_cores, [pairs]) as pool:
        pool.starmap(train, product(("smd-yolo", "db-yolo"), ("default", "paper")), chunksize=1)
