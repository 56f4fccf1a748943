"""Replays the strategies over curves.jsonl, with 20 seeds and two simulated workers.

The schedulers, the sampler and the run's folder are the real ones. A proposal becomes the nearest
recorded model that is not yet tried, and a job takes the time that its recording took. No model
was recorded at other sizes than its own, so `halving` goes without those.
Usage: replay.py [STRATEGY ...]
"""

import heapq
import json
import logging
import math
import random
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import numpy as np
from common import CURVES, say
from curves import hypervolume_at, worth_shipping

from nas_mask.jobs.job import Job, Result
from nas_mask.jobs.worker import next_lease
from nas_mask.metrics.scores import Accuracy
from nas_mask.search.halving import promotion
from nas_mask.search.halving.scheduler import HalvingScheduler
from nas_mask.search.pareto import non_dominated
from nas_mask.search.proposer import Proposer
from nas_mask.search.run import SEARCH_JOBS, TRIALS, Run, Settings, Timings
from nas_mask.search.scheduler import SearchScheduler
from nas_mask.search.space import Space

SEEDS, WORKERS, MINUTES = 20, 2, 60
HEAD, *ROWS = map(json.loads, CURVES.read_text().splitlines())
SPACE, CALIBRATION_MS = Space.parse(HEAD["settings"]["space"]), HEAD["calibration_ms"]
SLOWEST = HEAD["settings"]["max_latency"] / CALIBRATION_MS
TIMING_SECONDS = np.median([row["startup"] for row in ROWS if "startup" in row])
propose_freely = Proposer.propose


def by_rank_and_spread(candidates, waiting, ahead, limits):
    """The textbook rule, in place of the forecast. Before any training, it has only spread."""
    rung = waiting[0].reached
    everyone = [*waiting, *(own for own in ahead if own.reached >= rung)]
    costs = np.array([[-c.scores.get(rung, 0), math.log(c.costs["latency"])] for c in everyone])
    ranks, left = np.zeros(len(costs)), np.arange(len(costs))
    while rung and len(left):
        left = left[~non_dominated(costs[left])]
        ranks[left] += 1
    gaps = np.abs(costs[: len(waiting), 1:] - costs[len(waiting) :, 1]).min(axis=1, initial=9)
    return gaps / 10 - ranks[: len(waiting)]


def result_of(job, earlier_steps):
    """The job's result, and the seconds that it takes."""
    row = next(row for row in ROWS if row["choices"] == job.choices)
    timing = {"device": "recorded", "latency_ms": row["latency"], "calibration_ms": 1}
    facts = {"finished": 0, "params": row["params"], "macs": row["macs"], "timing": timing}
    if "curve" not in row or job.kind == "measure":
        return Result(state="complete" if "curve" in row else "rejected", **facts), TIMING_SECONDS
    point = row["curve"][str(steps := job.steps)]
    scores = dict.fromkeys(["map", "map50", "precision", "recall", "f1", "threshold"], point["map"])
    accuracy = Accuracy(**scores, images=1, max_detections=300, per_class={})
    facts |= {"steps": steps, "seconds": point["training"], "accuracy": accuracy}
    done = row["curve"][str(earlier_steps)]["training"] if earlier_steps else 0
    seconds = row["startup"] + point["training"] - done + point["scoring"]
    return Result(state="complete", **facts), seconds


def replay(strategy, seed):
    """The fully trained rows, with the times at which they finished."""
    untried = random.Random(seed).sample(ROWS, len(ROWS))

    def propose_recorded(proposer, number, parents=()):
        if not untried:
            return None
        wanted = propose_freely(proposer, number, parents)
        row = max(untried, key=lambda row: len(row["choices"].items() & wanted.items()))
        untried.remove(row)
        return row["choices"]

    name, _, variant = strategy.partition("-")
    promise = by_rank_and_spread if variant else promotion.promise
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Proposer, "propose", propose_recorded),
        mock.patch.object(promotion, "promise", promise),
        mock.patch("nas_mask.search.halving.scheduler.nearby_sizes", return_value=()),
        mock.patch("os.fsync"),
    ):
        experiment = HEAD["settings"] | {"data": "demo", "strategy": name, "seed": seed}
        Settings(study="replay", experiment=experiment, fingerprint="").save(Path(folder))
        return simulate(Run(folder), HalvingScheduler if name == "halving" else SearchScheduler)


def simulate(run, kind):
    timings = Timings(target="onnx-cpu", device="recorded", calibration_ms=CALIBRATION_MS)
    run.save_timings(timings)
    scheduler, board = kind(run, SPACE, None, timings, SEARCH_JOBS), run.board
    now, running, finished = 0, [], []
    while now < 60 * MINUTES:
        while len(running) < WORKERS and (lease := next_lease(board, scheduler, ranks=1)):
            job = Job.load(run.folder / lease.job)
            earlier = job.continues and Job.load(run.folder / job.continues).steps
            result, seconds = result_of(job, earlier)
            heapq.heappush(running, (now + seconds, lease.job, lease, job, result))
        if not running:
            break
        now, name, lease, job, result = heapq.heappop(running)
        result.replace(finished=now).save(run.folder / name)
        board.close(name)
        scheduler.settle(name, result)
        if name.startswith(TRIALS) and result.accuracy:
            row = next(row for row in ROWS if row["choices"] == job.choices)
            finished.append(row | {"finished": now})
    return finished


def history(strategy, seed):
    rows = replay(strategy, seed)
    least = worth_shipping(ROWS)
    return [hypervolume_at(rows, 60 * minute, SLOWEST, least) for minute in range(MINUTES + 1)]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with get_context("fork").Pool() as pool:
        for strategy in sys.argv[1:] or ("halving", "halving-ranks", "tpe", "random"):
            histories = pool.starmap(history, [(strategy, n) for n in range(SEEDS)], 1)
            means = np.mean(histories, axis=0)
            errors = np.std(histories, axis=0, ddof=1) / SEEDS**0.5
            shown = {f"{m} min": f"{means[m]:.4f} ± {errors[m]:.4f}" for m in (5, 12, 20, 30, 60)}
            say(strategy=strategy, **shown)
