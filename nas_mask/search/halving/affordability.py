"""Which candidates a budget can pay for."""

from collections.abc import Sequence

from nas_mask.search.trial import Trial

_MOST_OF_BUDGET = 1 / 6  # for one trial


def affordable(trials: Sequence[Trial], steps: int, budget_seconds: float | None) -> list[Trial]:
    """Those that have begun to train, and those whose full trial should fit, at the best pace seen.

    Time is taken to grow as fast as MACs times the batch. On a GPU it grows more slowly, and each
    larger network that proves quick raises the limit.
    """
    if not budget_seconds:
        return list(trials)
    paces = [
        _work(trial) * own.steps / own.seconds
        for trial in trials
        if "macs" in trial.costs
        for record in trial.records[-2:]
        if (own := record.result) and own.steps and own.seconds
    ]
    if not paces:
        return list(trials)
    # With many slots, even the trial that the length was derived from takes over that share.
    accepted = [_work(own) for own in trials if own.sent_to == steps and own.weights_of is None]
    most = max([max(paces) * budget_seconds * _MOST_OF_BUDGET / steps, *accepted])
    return [own for own in trials if own.sent_to or _work(own) <= most]


def _work(trial: Trial) -> float:
    """Of one step. Crops are much the same share of every input size."""
    return trial.costs.get("macs", 0) * float(trial.latest.job.spec.recipe["batch"])
