"""Full trainings of a search's winners."""

import math
from collections.abc import Sequence

from nas_mask.base.errors import SurroundingsError, UserError
from nas_mask.base.progress import log
from nas_mask.data.dataset import DATASET_FILE
from nas_mask.data.splits import final_split
from nas_mask.jobs.batch import name_jobs
from nas_mask.jobs.job import Job
from nas_mask.search.finalist_batch import with_grown_batch
from nas_mask.search.front import Entry, make_entry
from nas_mask.search.length import search_seconds
from nas_mask.search.node import Node
from nas_mask.search.run import FINALISTS, Run
from nas_mask.search.space import Space
from nas_mask.search.trial import Record
from nas_mask.training.recipe import Recipe
from nas_mask.training.spec import TrainSpec
from nas_mask.training.teacher import DEFAULT_TEACHER, with_teacher, without_teacher

_LEAST_SECONDS = 900
_TAUGHT_STEPS, _TAUGHT_SECONDS = 2000, 180


def train_finalists(
    node: Node,
    winners: Sequence[Entry],
    epochs: float | None,
    steps: int | None,
    seconds: float | None,
    teacher: bool | None = None,
) -> list[Entry]:
    run, dataset, ranks = node.run, node.dataset, node.slots[0].ranks
    trials = {record.number: record for record in run.records()}
    space, jobs = Space.parse(run.experiment.space), {}
    for winner in winners:
        spec = space.for_retraining(trials[winner.trial].job.spec).replace(
            steps=None, ranks=ranks, dataset=DATASET_FILE, train_on="train"
        )
        if seconds:
            spec = spec.replace(seconds=seconds)
        elif steps or epochs:
            images = len(dataset.split("train"))
            spec = spec.replace(
                steps=steps or Recipe.parse(spec.recipe).steps_for(images, epochs, ranks)
            )
        else:
            spec = _unfinished(run, winner, spec) or _until_converged(run, winner, spec)
        spec = _taught(run, with_grown_batch(run, space, spec, trials[winner.owner]), teacher)
        job = Job(
            spec=spec,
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
        if job.spec.converges and not results[name].converged:
            message = "Trial %d was still improving when its time ran out; --time gives it more."
            log.info(message, winner.trial)
        timings, record = run.timings(winner.target), Record(winner.trial, name, job, results[name])
        assert timings is not None
        found.append(make_entry(run, record, trials[winner.trial], timings))
    return found


def _taught(run: Run, spec: TrainSpec, wanted: bool | None) -> TrainSpec:
    """Unless told, it takes a teacher if it is long enough, and was not begun without one."""
    if wanted is not None:
        return with_teacher(spec) if wanted else without_teacher(spec)
    is_short = (spec.steps or 0) < _TAUGHT_STEPS and (spec.seconds or 0) < _TAUGHT_SECONDS
    if is_short or any(own.job.spec.key == spec.key for own in run.records(FINALISTS)):
        return spec
    try:
        taught = with_teacher(spec)
    except SurroundingsError:
        log.warning(
            "The finalist goes without its teacher, %s, which could not be downloaded. That costs "
            "accuracy on small datasets. Copy the Hugging Face cache (HF_HOME) from a machine "
            "that reaches huggingface.co, and give --teacher.",
            DEFAULT_TEACHER,
        )
        return spec
    message = "Before the first step, the teacher %s reads the images (--no-teacher)."
    log.info(message, taught.recipe["teacher"])
    return taught


def _until_converged(run: Run, winner: Entry, spec: TrainSpec) -> TrainSpec:
    """For at most half as long as the search, and longer by as much as its trials' data grows."""
    sampled = len(run.searched.split("fit")) / len(run.dataset.split("fit"))
    minutes = math.floor(max(_LEAST_SECONDS, search_seconds(run) / 2) / sampled / 60)
    message = "Training trial %d until it converges, for at most %d minutes (--time, --steps)."
    log.info(message, winner.trial, minutes)
    return spec.replace(seconds=60 * minutes, converges=True)


def _unfinished(run: Run, winner: Entry, spec: TrainSpec) -> TrainSpec | None:
    """Of a finalist that was begun with any length, so that its work is not lost."""
    begun = [own for own in run.records(FINALISTS) if own.number == winner.trial and not own.result]
    return next((own.job.spec for own in begun if own.job.spec.ranks == spec.ranks), None)
