"""Made-up trials, for testing what reads a large run."""

import math
import random

from nas_mask.search.run import Run
from nas_mask.search.space import Space


def fill_run(folder, count, class_name=None, failure="diverged"):
    """Adds trials in which width costs time and buys accuracy, and SiLU adds 0.1 for free."""
    run, generator = Run(folder), random.Random(0)
    space, records = Space.parse(run.experiment.space), run.records()
    job, result = records[0].job, records[0].result
    timings = run.timings(run.experiment.target)
    for number in range(first := max(run.histories()) + 1, first + count):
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
            made = made.replace(state="failed", cause=failure, accuracy=None)
        trial = folder / f"trials/{number:04}"
        job.replace(choices=choices, continues=None).save(trial)
        made.save(trial)
        (trial / "model.ckpt").hardlink_to(folder / records[0].checkpoint)
