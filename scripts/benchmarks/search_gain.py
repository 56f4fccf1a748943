"""What a search gained over its starting points and presets, when both are trained afresh.

The trials that lead the run's front by selection score, and the starting points, are trained on
train for the run's trial length, with new seeds, and scored on val. At each latency, each side
takes the model that selection prefers. Over the upper half of the accuracies, `gain` is the mean
lead at equal latency, and `fps_ratio` the geometric mean of the lead in speed at equal accuracy.
Usage: search_gain.py RUN [SEEDS]    The same command resumes.
"""

import sys

import numpy as np
from common import say, say_hardware

from nas_mask import api
from nas_mask.base.progress import unwatched
from nas_mask.data.dataset import DATASET_FILE
from nas_mask.jobs.batch import name_jobs
from nas_mask.jobs.job import Job
from nas_mask.jobs.launcher import Launcher
from nas_mask.search.node import Node
from nas_mask.search.run import Run

BUDGETS = 32

say_hardware()
run, seeds = Run(sys.argv[1]), range(100, 100 + int(sys.argv[2] if sys.argv[2:] else 1))
trials = api.front(run.folder, all=True)
starts = [own for own in trials if own.start]  # `nano`, our one preset, is among them
fastest = min(starts, key=lambda own: own.latency_ms)
least = (fastest.map + max(own.map for own in trials)) / 2


def pick(among, budget):
    return max((own for own in among if own.latency_ms <= budget), key=lambda own: own.map)


latencies = [own.latency_ms for own in starts]
budgets = np.geomspace(min(latencies), max(latencies), BUDGETS) * (1 + 1e-9)
pairs = [(pick(trials, own), pick(starts, own)) for own in budgets]
pairs = [(found.trial, given.trial) for found, given in pairs if found.map >= least]
specs = {record.number: record.job.spec for record in run.records()}
wanted = [
    (number, seed)
    for number in sorted({fastest.trial, *np.ravel(pairs).tolist()})
    for seed in seeds
]
terms = {"dataset": DATASET_FILE, "train_on": "train"}
jobs = [Job(spec=specs[number].replace(seed=seed, **terms)) for number, seed in wanted]
names = name_jobs(run.folder, "trainings", jobs)
with Launcher() as launcher:
    node = Node.join(run, run.dataset_here(), launcher, "auto", None, unwatched)
    results = node.train(dict(zip(names, jobs, strict=True)), np.inf, "models")
scores = {own: results[name].accuracy.map for own, name in zip(wanted, names, strict=True)}
val = {number: np.mean([scores[number, seed] for seed in seeds]) for number, _ in wanted}
for own in (own for own in trials if own.trial in val):
    say(trial=own.trial, start=own.start, ms=own.latency_ms, selection=own.map, val=val[own.trial])
found, given = np.vectorize(val.get)(pairs).T
levels = np.linspace((val[fastest.trial] + max(val.values())) / 2, max(val.values()), 100)
# Budgets are counted, since the first one to reach a level would reward a single lucky model.
more_budgets = (found >= levels[:, None]).sum(axis=1) - (given >= levels[:, None]).sum(axis=1)
ratio = (budgets[1] / budgets[0]) ** more_budgets.mean()
say(
    gain=np.mean(found - given), fps_ratio=ratio, steps=run.experiment.trial_steps, seeds=len(seeds)
)
