"""Many trainings side by side, for experiments: the product's own step, without Lightning.

Processes take turns on a GPU, and one small network leaves most of it idle. So there each
process replays several trainings' graphs at once, each on a stream of its own.
"""

import gc
import json
import math
import multiprocessing
import os
import time
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from common import DATA

from nas_mask.base.machine import usable_cores
from nas_mask.data.cache import ImageCache
from nas_mask.data.sampling import PLAN_STEPS, Sampler
from nas_mask.data.source import DataSource
from nas_mask.metrics.accuracy import score_images
from nas_mask.metrics.cost import count_params
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.training.batches import Batches
from nas_mask.training.graphs import GraphedStep
from nas_mask.training.hardware import keep_freed_memory
from nas_mask.training.learner import Learner
from nas_mask.training.recipe import Recipe
from nas_mask.training.scoring import detect_cached
from nas_mask.training.spec import TrainSpec
from nas_mask.training.teacher import Teacher

PROCESSES, STREAMS = (int(os.environ.get(n, v)) for n, v in (("PROCESSES", 4), ("STREAMS", 6)))
STEPS_AT_ONCE = 4


class Training(NamedTuple):
    data: str  # a dataset's name
    spec: TrainSpec
    score_on: str
    note: dict  # goes into its row

    @property
    def key(self):
        return f"{self.data}-{self.score_on}-{self.spec.key}"


@cache
def dataset_named(name):
    return DataSource(path=str(DATA / name)).prepare()


def train_all(trainings, log, keep=None):
    """A row for each, also appended to `log`. Those already there are not trained again.

    The checkpoints go to the folder `keep`, if one is given.
    """
    Path(log).touch()
    done, context = read_rows(log), multiprocessing.get_context("spawn")
    waiting = [own for own in trainings if own.key not in done]
    for name in {own.data for own in waiting}:
        dataset_named(name)
    count = min(len(waiting), PROCESSES if torch.cuda.device_count() else usable_cores())
    streams = min(STREAMS, math.ceil(len(waiting) / max(count, 1)))
    arguments = (waiting, context.Value("i", 0), streams, log, keep)
    processes = [context.Process(target=_work, args=arguments) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    done = read_rows(log)
    return [done[own.key] for own in trainings]


def train_here(training):
    """Its row, from this process and the CPU."""
    try:
        next(_train(training, None, None))
    except StopIteration as end:
        return end.value


def read_rows(log):
    return {row["key"]: row for row in map(json.loads, Path(log).read_text().splitlines())}


def _work(trainings, taken, streams, log, keep):
    def take():
        with taken.get_lock():
            taken.value += 1
            return taken.value - 1

    def lane(stream):
        while (number := take()) < len(trainings):
            row = yield from _train(trainings[number], stream, keep)
            with open(log, "a") as file:
                file.write(json.dumps(row) + "\n")
            gc.collect()  # its graph must be gone before the stream is used again

    torch.set_num_threads(1)
    keep_freed_memory()
    gc.freeze()
    own = [torch.cuda.Stream() for _ in range(streams)] if torch.cuda.is_available() else [None]
    lanes = {stream: lane(stream) for stream in own}
    while lanes:
        for stream, steps in list(lanes.items()):
            with torch.cuda.stream(stream) if stream else nullcontext():
                if not next(steps, False):
                    del lanes[stream]


def _train(training, stream, keep):
    """Yields whenever another training may have a turn."""
    spec, dataset, began = training.spec, dataset_named(training.data), time.time()
    device = stream.device if stream else torch.device("cpu")
    recipe, images = Recipe.parse(spec.recipe), dataset.split(spec.train_on)
    torch.manual_seed(spec.seed)
    model = Model.for_data(architecture := Architecture.parse(spec.architecture), dataset, images)
    pixels = ImageCache(dataset, architecture.size)
    batches = Batches(Sampler(dataset, images, pixels, recipe, spec.seed), pixels, device)
    learner = Learner(model, recipe, device, architecture.pretrained)
    if recipe.teacher:
        teacher = Teacher(recipe.teacher, dataset, images, architecture.size, device)
        features = teacher.features(1 + spec.steps // 8, math.inf, lambda: None)
        learner.distillation.learn_from(features, pixels.offsets)
    step, marks = GraphedStep(learner.step, stream=stream) if stream else learner.step, []
    for number in range(spec.steps):
        learner.set_progress(number / spec.steps)
        step(batches.at(number, (number - number % PLAN_STEPS) / spec.steps))
        learner.update_average(number + 1, last=number + 1 == spec.steps)
        if stream and number % STEPS_AT_ONCE == 0:
            marks = [*marks[-1:], stream.record_event()]
            yield True
            while not marks[0].query():
                yield True
    model = Model(learner.averaged, model.signature.replace(steps=spec.steps), {})
    scored = dataset.split(training.score_on)
    accuracy = score_images(dataset, scored, detect_cached(model, dataset, scored, pixels))
    if keep:
        model.save(Path(keep, f"{training.key}.ckpt"))
    return training.note | {
        "key": training.key,
        "data": training.data,
        "split": training.score_on,
        "steps": spec.steps,
        "map": round(accuracy.map, 4),
        "map50": round(accuracy.map50, 4),
        "params": count_params(model.network),
        "seconds": round(time.time() - began),
    }
