"""Which of the papers' claims hold on masks-voc, from random points of the `papers` space.

Random, since a guided search would seldom finish a trial with a harmful choice. An axis that a
claim names takes only the claims' choices. The same command resumes, also with more points.
Usage: paper_claims.py LOG POINTS small|large    `large` needs a GPU.
"""

import random
import sys
from collections import defaultdict

import torch
from common import say, say_hardware
from many import Training, train_all

from nas_mask.analysis.claims import CLAIMS
from nas_mask.analysis.effects import effects_of
from nas_mask.base.errors import UserError
from nas_mask.deploy.targets import time_networks
from nas_mask.metrics.cost import count_params
from nas_mask.models.network import Network
from nas_mask.search.front import Entry
from nas_mask.search.space_files import load_space
from nas_mask.training.spec import TrainSpec

SPACE = load_space("papers")
# No claim is about these, and they would add much noise.
FIXED = {"depth": "0.5", "head": "yolov5", "neck_layers": "tiny", "attention_sites": "taps"}
FIXED |= {"fusion": "concat", "label_smoothing": "0"}
# Width, input size, side of the crops, and steps.
SCALES = {"small": ("0.25", "320", 128, 400), "large": ("0.5", "416", None, 1000)}


def draw(count, width, size, crop_size, steps):
    fixed = FIXED | {"width": width, "size": size}
    offered, generator = defaultdict(set), random.Random(0)
    offered["backbone"].add("tiny_csp")  # some claims hang on it
    for claim in CLAIMS:
        offered[claim.axis] |= {claim.choice, claim.against}

    def choose(axis, labels):
        return fixed.get(axis) or generator.choice(sorted(offered[axis] or labels))

    while count:
        try:
            architecture, recipe = SPACE.design(choices := SPACE.walk(choose))
        except UserError:
            continue
        with torch.device("meta"):
            params = count_params(Network(architecture, 3))
        if params <= SPACE.max_params:
            recipe = recipe.replace(crop_size=crop_size)
            spec = TrainSpec.of(architecture, recipe, seed=generator.getrandbits(16), steps=steps)
            yield Training("masks-voc", spec, "val", {"choices": choices})
            count -= 1


def as_entry(row):
    (timing,) = time_networks("onnx-cpu", [Network(SPACE.design(row["choices"])[0], 3)])
    latency = timing.at_calibration(1)
    return Entry.model_construct(map=row["map"], latency_ms=latency, choices=row["choices"])


if __name__ == "__main__":
    log, points, scale = sys.argv[1:]
    say_hardware()
    rows = train_all(list(draw(int(points), *SCALES[scale])), log)
    effects = effects_of(list(map(as_entry, rows)), SPACE.axes)
    say(trials=effects.trials, scale=scale)
    print(effects.claims_table().to_markdown(), effects.table().to_markdown(), sep="\n")
