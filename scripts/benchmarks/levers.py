"""Trains variants of the default space's starting points as finalists, fitted to each dataset.

Usage: levers.py LOG DATASET[,DATASET...] STEPS VARIANT...    The same command resumes.
A VARIANT is JSON: fields of the architecture and recipe, and optionally a "start" (by default
medium), a "seed", and "on": "val" to train on all of train, for a claim. Otherwise it trains on
fit and is scored on selection. KEEP names a folder for the checkpoints.
"""

import json
import os
import sys

from common import say, say_hardware
from many import Training, dataset_named, train_all

from nas_mask.search.input_sizes import fit_to_data
from nas_mask.search.space_files import load_space
from nas_mask.training.spec import TrainSpec
from nas_mask.training.teacher import DEFAULT_TEACHER


def variant(data, steps, given):
    fields, space = dict(given), fit_to_data(load_space("default"), dataset_named(data))
    point = space.start[fields.pop("start", "medium")]
    if str(fields.get("size")) in space.axes["size"]:  # it brings its batch
        point = point | {"size": str(fields["size"])}
    seed, split = fields.pop("seed", 0), fields.pop("on", "selection")
    last = {"variant": {"only": {"teacher": DEFAULT_TEACHER} | fields}}
    space = space.replace(axes=space.axes | last)
    architecture, recipe = space.design(space.complete(point))
    train_on = "fit" if split == "selection" else "train"
    spec = TrainSpec.of(architecture, recipe, seed=seed, steps=steps, train_on=train_on)
    return Training(data, spec, split, {"variant": given, "size": str(architecture.size)})


if __name__ == "__main__":
    log, names, steps, *variants = sys.argv[1:]
    say_hardware()
    wanted = [variant(d, int(steps), json.loads(v)) for d in names.split(",") for v in variants]
    for row in train_all(wanted, log, os.environ.get("KEEP")):
        say(**row)
