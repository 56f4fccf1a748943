"""Full trainings of a search's winners."""

import math
from collections.abc import Sequence

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.data.dataset import DATASET_FILE
from nas_mask.data.splits import final_split
from nas_mask.jobs.batch import name_jobs
from nas_mask.jobs.job import Job
from nas_mask.search.front import Entry, make_entry
from nas_mask.search.node import Node
from nas_mask.search.run import FINALISTS
from nas_mask.search.trial import Record
from nas_mask.training.recipe import Recipe


def train_finalists(
    node: Node,
    winners: Sequence[Entry],
    epochs: float | None,
    steps: int | None,
    seconds: float | None,
) -> list[Entry]:
    run, dataset, ranks = node.run, node.dataset, node.slots[0].ranks
    trials = {record.number: record for record in run.records()}
    jobs = {}
    for winner in winners:
        spec = trials[winner.trial].job.spec
        full = Recipe.parse(spec.recipe).steps_for(len(dataset.split("train")), epochs, ranks)
        # By default a finalist always gets more than its trial did.
        length = steps or (full if epochs else max(full, 2 * winner.steps))
        data = {"dataset": DATASET_FILE, "train_on": "train"}
        job = Job(
            spec=spec.replace(
                steps=None if seconds else length, seconds=seconds, ranks=ranks, **data
            ),
            init=trials[winner.trial].job.init,
            score_on=final_split(dataset),
            data_settings=run.experiment.data.settings,
        )
        jobs[name_jobs(run.folder, FINALISTS, [job], f"{winner.trial:04}-")[0]] = job
    results = node.train(jobs, math.inf, "finalists")
    found = []
    for winner, (name, job) in zip(winners, jobs.items(), strict=True):
        if results[name].state != "complete":
            raise UserError(f"{run.folder / name}: the training failed: {results[name].cause}")
        if results[name].steps < winner.steps:
            message = "Trial %d had %d steps in the search, so `export` keeps to those weights."
            log.warning(message, winner.trial, winner.steps)
        timings, record = run.timings(winner.target), Record(winner.trial, name, job, results[name])
        assert timings is not None
        found.append(make_entry(run, record, trials[winner.trial], timings))
    return found
