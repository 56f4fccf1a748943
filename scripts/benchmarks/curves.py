"""A search's trials as plain records, and the hypervolume that such records reach over time."""

import math
from functools import cache
from multiprocessing import get_context

import cv2
import numpy as np
import torch

from nas_mask import api
from nas_mask.data.cache import ImageCache
from nas_mask.data.dataset import DATASET_FILE
from nas_mask.metrics.accuracy import score_images
from nas_mask.models.checkpoint import Model
from nas_mask.search.pareto import hypervolume, non_dominated
from nas_mask.search.run import Run
from nas_mask.training.scoring import detect_cached

open_run = cache(Run)


def score(model, dataset, split):
    images, pixels = dataset.split(split), ImageCache(dataset, model.signature.size)
    return score_images(dataset, images, detect_cached(model, dataset, images, pixels))


def describe(folder, record):
    """`latency` is a multiple of the calibration network's; `finished` is since the run began."""
    run, result = open_run(folder), record.result
    began = (run.folder / DATASET_FILE).stat().st_mtime
    row = {
        "trial": record.number,
        "choices": record.job.choices,
        "latency": result.timing.latency_ms / result.timing.calibration_ms,
        "params": result.params,
        "macs": result.macs,
    }
    if result.accuracy:
        row |= {
            "finished": result.finished - began,
            "startup": result.startup_seconds,
            "selection": result.accuracy.map,
            "ranking": run.ranking_score(result.accuracy),
            "val": score(Model.load(run.folder / record.checkpoint), run.dataset, "val").map,
        }
    return row


def for_each_trial(function, folder):
    def use_one_thread():
        torch.set_num_threads(1)
        cv2.setNumThreads(1)

    timed = [r for r in Run(folder).records() if r.result and r.result.timing]
    with get_context("fork").Pool(initializer=use_one_thread) as pool:
        return pool.starmap(function, [(folder, r) for r in timed if r.state != "failed"], 1)


def slowest_start(folder):
    """Its latency, in the unit of `describe`."""
    run = open_run(folder)
    slowest = max(own.latency_ms for own in api.front(folder, all=True) if own.start)
    return slowest / run.timings(run.experiment.target).calibration_ms


def worth_shipping(rows):
    """Accuracy counts from here, so that fast, weak models cannot hide a poor search."""
    return 0.8 * max(row.get("val", 0) for row in rows)


def hypervolume_at(rows, seconds, slowest, least, by="selection"):
    """On val, above a mAP of `least`, of the front that the score `by` had chosen by then."""
    done = [row for row in rows if "val" in row and row["finished"] <= seconds]
    chosen, scored = (
        np.reshape([[-row[name], math.log(row["latency"])] for row in done], (-1, 2))
        for name in (by, "val")
    )
    return hypervolume(scored[non_dominated(chosen)], np.array([-least, math.log(slowest)]))
