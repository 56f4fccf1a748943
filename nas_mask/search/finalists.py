"""Full trainings of a search's winners."""

import math
from collections.abc import Sequence

from nas_mask.base.errors import UserError
from nas_mask.base.values import digest
from nas_mask.data.splits import final_split
from nas_mask.jobs.records import Job
from nas_mask.search.front import Entry, make_entry
from nas_mask.search.participation import Participant
from nas_mask.search.run import FINALISTS, Record
from nas_mask.training.recipe import Recipe


def train_finalists(
    participant: Participant,
    winners: Sequence[Entry],
    epochs: float | None,
    steps: int | None,
    seconds: float | None,
) -> list[Entry]:
    run, dataset, ranks = participant.run, participant.dataset, participant.slots[0].ranks
    trials = {record.number: record for record in run.records()}
    jobs = {}
    for winner in winners:
        design = trials[winner.trial].job
        full = Recipe.parse(design.recipe).steps_for(len(dataset.split("train")), epochs, ranks)
        # By default a finalist always gets more than its trial did.
        length = steps or (full if epochs else max(full, 2 * winner.steps))
        job = Job(
            architecture=design.architecture,
            recipe=design.recipe,
            seed=design.seed,
            steps=None if seconds else length,
            seconds=seconds,
            ranks=ranks,
            score_on=final_split(dataset),
        )
        jobs[f"{FINALISTS}/{winner.trial:04}-{digest([job.key, seconds])[:8]}"] = job
    results = participant.train(jobs, math.inf, "finalists")
    found = []
    for winner, (name, job) in zip(winners, jobs.items(), strict=True):
        if results[name].state != "complete":
            raise UserError(f"{run.folder / name}: the training failed: {results[name].cause}")
        timings = run.timings(winner.target)
        assert timings is not None
        found.append(
            make_entry(
                run, Record(winner.trial, name, job, results[name]), trials[winner.trial], timings
            )
        )
    return found
