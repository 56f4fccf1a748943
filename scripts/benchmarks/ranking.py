"""Whether the ranking score picks better models than mAP does, on a run's selection split alone.

One random half of its images picks the best trial within each trial's latency. The other half
scores the picks, by plain mAP50-95.
Usage: ranking.py RUN
"""

import sys
from pathlib import Path

import numpy as np
from common import say

from nas_mask.metrics.accuracy import score_images
from nas_mask.metrics.stored import DETECTIONS_FILE, load_detections
from nas_mask.search.front import entries
from nas_mask.search.halving.promotion import WORTH_SHIPPING
from nas_mask.search.run import Run

HALVINGS = 20

run, generator = Run(sys.argv[1]), np.random.default_rng(0)
images, trials = run.searched.split("selection"), entries(run)
trials = [own for own in trials if own.map >= WORTH_SHIPPING * max(each.map for each in trials)]
detections = [load_detections(Path(own.checkpoint).with_name(DETECTIONS_FILE)) for own in trials]
latencies = np.array([own.latency_ms for own in trials])
fits = latencies <= latencies[:, None]


def scores_on(half):
    """Each trial's mAP, and its ranking score."""
    found = [score_images(run.searched, images[half], [d[n] for n in half]) for d in detections]
    return np.array([(own.map, run.ranking_score(own)) for own in found]).T


picked = []
for _ in range(HALVINGS):
    halves = list(map(scores_on, np.array_split(generator.permutation(len(images)), 2)))
    for picking, (judging, _) in (halves, halves[::-1]):
        picked.append([judging[np.where(fits, own, -1).argmax(1)].mean() for own in picking])
by_map, by_ranking_score = np.mean(picked, axis=0)
say(trials=len(trials), by_map=by_map, by_ranking_score=by_ranking_score)
