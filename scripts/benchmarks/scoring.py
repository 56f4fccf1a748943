"""Times the evaluator and the bootstrap on made-up detections, with few classes and with many."""

import resource
import time

import numpy as np
from common import say

from nas_mask.data.dataset import Truth
from nas_mask.metrics.accuracy import score
from nas_mask.metrics.resampling import Matches
from nas_mask.models.detections import Detections

CASES = [(600, 8, 3), (600, 8, 1000), (50, 2000, 1), (5000, 8, 80)]  # images, boxes each, classes


def made_up(images, count, classes):
    """Half of an image's detections lie near a box, and half anywhere."""
    random, truths, found = np.random.default_rng(0), [], []
    detections, side = max(300, 2 * count), 200 * count**0.5
    for _ in range(images):
        corners = random.uniform(0, side, (count + detections, 2))
        boxes = np.float32(np.hstack([corners, corners + random.uniform(20, 80, corners.shape)]))
        labels = random.integers(classes, size=len(boxes))
        truths.append(Truth(boxes[:count], labels[:count], np.zeros(count, np.int8)))
        near = random.integers(count, size=detections)
        rows = np.where(random.random(detections) < 0.5, near, count + np.arange(detections))
        moved = np.float32(boxes[rows] + random.normal(0, 4, (detections, 4)))
        found.append(
            Detections(moved, np.float32(-np.sort(-random.random(detections))), labels[rows])
        )
    return truths, found


for images, count, classes in CASES:
    truths, found = made_up(images, count, classes)
    began = time.perf_counter()
    score(truths, found, [str(label) for label in range(classes)])
    scored = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    matches = Matches.of(truths, found, classes)
    repeats = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), 100)
    drawn = time.perf_counter()
    matches.mean_ap(repeats)
    timed = {"scoring_s": scored - began, "resampling_100_s": time.perf_counter() - drawn}
    say(images=images, boxes_each=count, classes=classes, **timed, peak_so_far_mib=round(peak))
