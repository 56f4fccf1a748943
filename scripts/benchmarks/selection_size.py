"""How much more precise a trial's score gets with more images to score it on.

Two starting points are trained with three seeds each on 400 images of train, and scored on
bootstrap samples of the rest of train. Val and test are not used.
Usage: selection_size.py DATASET...
"""

import sys
import tempfile
from dataclasses import replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from common import DATA, say, say_hardware

from nas_mask.data.source import DataSource
from nas_mask.jobs.scorer import JobModule
from nas_mask.metrics.resampling import Matches
from nas_mask.search.input_sizes import fit_to_data
from nas_mask.search.space_files import load_space
from nas_mask.training.fitting import fit
from nas_mask.training.placement import Placement
from nas_mask.training.spec import TrainSpec

FITTED, STEPS, SEEDS, SAMPLES = 400, 250, 3, 200
DESIGNS, SIZES = ("small", "nano"), (125, 250, 500, 1000, 2000)


def matches_of(dataset, design, seed):
    torch.set_num_threads(1)
    spec = TrainSpec.of(*design, steps=STEPS, seed=seed, train_on="fit")
    with tempfile.TemporaryDirectory() as scratch:
        module = JobModule(spec, dataset, "selection", "selection")
        scored = fit(module, Placement(), Path(scratch))
    return Matches.of(scored.truths, scored.found, len(dataset.classes))


def measure(name):
    dataset, generator = DataSource(path=str(DATA / name)).prepare(), np.random.default_rng(0)
    shuffled = generator.permutation(dataset.split("train"))
    splits = {"fit": np.sort(shuffled[:FITTED]), "selection": np.sort(shuffled[FITTED:])}
    dataset = replace(dataset, splits=dataset.splits | splits)
    space, count = fit_to_data(load_space(None, None), dataset), len(splits["selection"])
    designs = [space.design(space.complete(space.start[own])) for own in DESIGNS]
    with get_context("spawn").Pool() as pool:
        models = pool.starmap(matches_of, product([dataset], designs, range(SEEDS)), 1)
    whole = np.array([own.mean_ap(np.ones((1, count), int)) for own in models])
    say(dataset=name, images=count, scores=whole.round(4).ravel().tolist())
    for size in SIZES:
        drawn = generator.multinomial(size, np.full(count, 1 / count), SAMPLES)
        scores = np.array([own.mean_ap(drawn) for own in models])
        # What a sample adds to all models alike does not change their order.
        of_images = (scores - whole).var(axis=0, ddof=1).mean() ** 0.5
        of_seeds = scores.reshape(len(DESIGNS), SEEDS, -1).var(axis=1, ddof=1).mean() ** 0.5
        boxes = round(size * models[0].objects.sum() / count)
        say(dataset=name, sample=size, boxes=boxes, of_images=of_images, between_seeds=of_seeds)


if __name__ == "__main__":
    say_hardware()
    for name in sys.argv[1:]:
        measure(name)
