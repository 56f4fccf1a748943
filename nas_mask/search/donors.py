"""Which trainings of an earlier run are worth continuing, and in what order."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nas_mask.search.experiment import MAXIMISED
from nas_mask.search.front import Entry, costs, entries, finalists, leaders, ranking_scores
from nas_mask.search.halving.promotion import WORTH_SHIPPING
from nas_mask.search.pareto import hypervolume
from nas_mask.search.run import Run

_MOST_DONORS = 6


def donors_of(run: Run) -> list[Entry]:
    """One size of each, whose weights are kept.

    What the user finalized leads. Then comes whichever adds most to the front, at all its sizes,
    for the time that it trains. So a search that ends early has spent its time best.
    """
    found, scores = entries(run), ranking_scores(run)
    finalized = {own.trial for own in finalists(run)}
    wanted = finalized | {own.trial for own in leaders(run, found)}
    kept = [own for own in found if own.trial in wanted and Path(own.checkpoint).exists()]
    kept.sort(key=lambda own: (own.trial in finalized, scores[own.trial]), reverse=True)
    left: dict[int, Entry] = {}
    for entry in kept:
        left.setdefault(entry.owner, entry)
    if not left:
        return []
    cost = next((own for own in run.experiment.objectives if own not in MAXIMISED), "latency")
    points = np.column_stack([[-scores[own.trial] for own in found], np.log(costs(found, [cost]))])
    reference = np.array([WORTH_SHIPPING * points[:, 0].min(), points[:, 1].max() + np.log(2)])
    owners = np.array([own.owner for own in found])
    seconds = {
        trial.number: sum(own.result.seconds for own in trial.records if own.result)
        for trial in run.trials(superseded=True)
    }
    chosen: list[Entry] = []

    def covered(donors: Sequence[Entry]) -> float:
        return hypervolume(points[np.isin(owners, [own.owner for own in donors])], reference)

    def worth(entry: Entry) -> tuple[bool, float]:
        gain = covered([*chosen, entry]) - covered(chosen)
        return entry.trial in finalized, gain / (seconds[entry.owner] or 1)

    while left and len(chosen) < _MOST_DONORS:
        chosen.append(left.pop(max(left.values(), key=worth).owner))
    return chosen
