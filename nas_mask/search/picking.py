"""The one rule by which `finalize`, `compare`, `export` and the report pick a run's models."""

from collections.abc import Sequence
from pathlib import Path

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.search.front import (
    Entry,
    costs,
    entries,
    finalists,
    front_of,
    leaders,
    make_entry,
    no_finished_model,
    ranking_scores,
)
from nas_mask.search.pareto import knee
from nas_mask.search.run import Run

_LEAST_LEAD = 0.005  # in ranking score, to be preferred to a model with a higher mAP


def pick_winners(
    run: Run,
    trials: Sequence[int] = (),
    max_latency: float | None = None,
    target: str | None = None,
    prefer_finalists: bool = True,
) -> list[Entry]:
    """The search's entries for `trials`, or else for the trials that the rule picks, best first.

    The rule picks the finalized trials within `max_latency`, or one from the front if there is
    none. Best is the most accurate within `max_latency`, or without a limit the knee. That goes
    by selection scores, so that no choice is made on the split that finalists are scored on.
    """
    if trials and max_latency is not None:
        raise UserError("give --trial or --max-latency, not both")
    found = entries(run, target)
    if not (best := front_of(run, found)):
        raise no_finished_model(run)
    if trials:
        return [_named(run, number, best) for number in dict.fromkeys(trials)]
    finalized = {own.trial for own in finalists(run, target)} if prefer_finalists else set()
    preferred = _within([entry for entry in found if entry.trial in finalized], max_latency)
    if not (pool := preferred or _within(best, max_latency)):
        raise UserError(
            f"{run.folder}: no model on the front runs in {max_latency:g} ms; "
            f"the fastest takes {best[0].latency_ms:.2f} ms"
        )
    errors, latencies = costs(pool, [run.experiment.measure, "latency"]).T
    if max_latency is None:
        first = pool[knee(-errors, latencies)]
    else:
        rivals = preferred or [
            own
            for own in _within(leaders(run, found), max_latency)
            if Path(own.checkpoint).exists()
        ]
        first = _most_accurate(run, pool[int(errors.argmin())], rivals)
    return [first, *(entry for entry in preferred if entry is not first)]


def best_weights(run: Run, winner: Entry) -> Entry:
    """The longest training of a trial whose weights are kept: a finalist, or the trial itself."""
    trainings = [*(e for e in finalists(run, winner.target) if e.trial == winner.trial), winner]
    if not (kept := [entry for entry in trainings if Path(entry.checkpoint).exists()]):
        raise UserError(
            f"{run.folder}: the weights of trial {winner.trial} were removed, as it was far from "
            f"the front; train it again with nas-mask finalize --trial {winner.trial}"
        )
    return max(kept, key=lambda entry: entry.steps)


def describe_weights(run: Run, chosen: Entry) -> str:
    """Says which weights `best_weights` took."""
    finalized = {own.checkpoint: own for own in finalists(run, chosen.target)}
    if chosen.checkpoint in finalized:
        return f"trial {chosen.trial}, with its finalized weights of {chosen.steps:,} steps"
    shorter = [own.steps for own in finalized.values() if own.trial == chosen.trial]
    reason = f" (its finalist had only {shorter[0]:,})" if shorter else ""
    return f"trial {chosen.trial}, with the search's weights of {chosen.steps:,} steps{reason}"


def _most_accurate(run: Run, leader: Entry, rivals: Sequence[Entry]) -> Entry:
    """`leader` has the best mAP, which it may owe to luck on a few boxes."""
    scores = ranking_scores(run)
    best = max([leader, *rivals], key=lambda entry: scores[entry.trial])
    if scores[best.trial] <= scores[leader.trial] + _LEAST_LEAD:
        return leader
    message = "Taking trial %d. Trial %d scores more only on classes with few selection boxes."
    log.info(message, best.trial, leader.trial)
    return best


def _within(found: Sequence[Entry], max_latency: float | None) -> list[Entry]:
    return [entry for entry in found if max_latency is None or entry.latency_ms <= max_latency]


def _named(run: Run, number: int, best: Sequence[Entry]) -> Entry:
    record = next((r for r in run.records() if r.number == number and r.state == "complete"), None)
    timings = run.timings(best[0].target)
    if record is None or timings is None:
        on_front = ", ".join(str(entry.trial) for entry in best)
        raise UserError(
            f"{run.folder}: trial {number} is not a finished one; the front has {on_front}"
        )
    if timings.target != run.experiment.target and number not in timings.latency_ms:
        raise UserError(f"{run.folder}: trial {number} is not timed on {timings.target}")
    return make_entry(run, record, record, timings)
