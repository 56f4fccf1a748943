"""`search --from` in a quarter of the default time, against a fresh search of the grown data.

Last month's data is a random two thirds of the dataset. The hypervolume on val is given for the
front by selection mAP, and for that by ranking score, on which `--max-latency` picks.
Usage: from_run.py OUT DATASET    Searches already in OUT/DATASET, as yardsticks.py's, are kept.
"""

import math
import random
import sys
from pathlib import Path

from common import DATA, as_yolo, say, say_hardware, searched
from curves import describe, for_each_trial, hypervolume_at, slowest_start, worth_shipping

from nas_mask.search.run import Run

say_hardware()
folder, data = Path(sys.argv[1]).absolute() / sys.argv[2], DATA / sys.argv[2]
if not (old := folder / "old data").exists():
    as_yolo(data, old)
    images = sorted(old.glob("images/*/*"))
    for image in random.Random(0).sample(images, len(images) // 3):
        (old / "labels" / image.parent.name / f"{image.stem}.txt").unlink()
        image.unlink()
earlier = searched(old, folder / "earlier", "30m")
runs = {
    "fresh": searched(data, folder / "run", "30m"),
    "from": searched(data, folder / "from", "450s", "--from", earlier),
}
rows = {name: for_each_trial(describe, run) for name, run in runs.items()}
terms = slowest_start(runs["fresh"]), worth_shipping([*rows["fresh"], *rows["from"]])
for name, run in runs.items():
    say(
        search=name,
        steps=Run(run).experiment.trial_steps,
        val_images=len(Run(run).dataset.split("val")),
        by_map=hypervolume_at(rows[name], math.inf, *terms),
        by_ranking_score=hypervolume_at(rows[name], math.inf, *terms, by="ranking"),
    )
