"""Made-up trials and scores, for testing what analyses them."""

import math
import random

import numpy as np

from nas_mask.analysis.results import Measured
from nas_mask.metrics.resampling import Matches
from nas_mask.search.run import Run
from nas_mask.search.space import Space


def finding(count):
    """The matches of a model that finds the first `count` of 100 objects, one to an image."""
    images = np.arange(count)
    return Matches(images, 0 * images, np.ones((count, 10), np.int8), np.ones((100, 1), int))


def measured(name, fps=100, seeds=3, **more):
    scores = dict.fromkeys(["map50", "map", "precision", "recall", "f1"], 0.5)
    costs = {"params": 1000, "macs": 10**6, "bytes": 4000, "latency_ms": 900 / fps, "fps": fps}
    fields = {"name": name, "reference": False, "changes": (), "map_spread": 0.01, "per_class": {}}
    fields |= {"end_to_end_ms": 1000 / fps, "size": 64, "steps": 9, "lr": 0.01}
    checkpoints = [f"trainings/{name}{seed}/model.ckpt" for seed in range(seeds)]
    return Measured(
        **scores | costs | fields | more, still_improving=False, checkpoints=checkpoints
    )


def fill_run(folder, count, class_name=None, failure="diverged"):
    """Adds trials in which width costs time and buys accuracy, and SiLU adds 0.1 for free."""
    run, generator = Run(folder), random.Random(0)
    space, records = Space.parse(run.experiment.space), run.records()
    job, result = records[0].job, records[0].result
    timings = run.timings(run.experiment.target)
    for number in range(first := run.trials()[-1].number + 1, first + count):
        choices = space.draw(generator)
        width = int(choices["neck_widths"].split(",")[0])
        latency = width / 10 * generator.uniform(0.9, 1.1)
        score = 0.3 + 0.04 * math.log(latency) + 0.1 * (choices["activation"] == "silu")
        score += generator.gauss(0, 0.005)
        accuracy = result.accuracy.to_json() | {"map": score, "map50": 1.6 * score}
        if class_name:
            accuracy["per_class"] = {class_name: next(iter(accuracy["per_class"].values()))}
        timing = {
            "device": timings.device,
            "latency_ms": latency,
            "calibration_ms": timings.calibration_ms,
        }
        made = result.replace(
            accuracy=accuracy,
            timing=timing,
            params=1000 * width,
            finished=result.finished + 30 * number,
        )
        if number % 50 == 0:
            made = made.replace(state="failed", failure="diverged", cause=failure, accuracy=None)
        trial = folder / f"trials/{number:04}"
        job.replace(choices=choices, continues=None).save(trial)
        made.save(trial)
        real = folder / records[number % len(records)].name
        for name in ("model.ckpt", "detections.npz"):
            (trial / name).hardlink_to(real / name)
