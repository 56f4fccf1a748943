"""Whether a winner beats a reference, once the noise of images and seeds is allowed for."""

from typing import Literal

from nas_mask.analysis.intervals import Resampled, margin_of_difference
from nas_mask.base.values import Value

LEAST_LEARNT = 0.02  # below this mAP50-95, a model has not begun to learn
ACCURACY_MARGIN = 0.01  # a smaller loss of mAP50-95 counts as none
COST_MARGIN = 1.05

Outcome = Literal["dominates", "trades off", "is dominated", "within noise"]


class Verdict(Value):
    winner: str
    reference: str
    verdict: Outcome
    map_difference: float
    low: float  # of the difference's 95 % interval
    high: float
    speedup: float
    params_ratio: float | None  # None if a given model's file does not tell

    @classmethod
    def between(
        cls,
        winner: str,
        reference: str,
        scores: tuple[Resampled, Resampled],
        speedup: float,
        params_ratio: float | None,
    ) -> "Verdict":
        own, theirs = (float(model.scores.mean()) for model in scores)
        margin = margin_of_difference(*scores)
        low, high = own - theirs - margin, own - theirs + margin
        learnt = max(own, theirs) >= LEAST_LEARNT
        return cls(
            winner=winner,
            reference=reference,
            verdict=judge(low, high, speedup, params_ratio or 1) if learnt else "within noise",
            map_difference=own - theirs,
            low=max(low, -1),
            high=min(high, 1),
            speedup=speedup,
            params_ratio=params_ratio,
        )


def judge(low: float, high: float, speedup: float, params_ratio: float) -> Outcome:
    gains = (speedup, 1 / params_ratio)
    cheaper, dearer = max(gains) > COST_MARGIN, min(gains) < 1 / COST_MARGIN
    if not dearer and low > (-ACCURACY_MARGIN if cheaper else 0):
        return "dominates"
    if not cheaper and high < (ACCURACY_MARGIN if dearer else 0):
        return "is dominated"
    if (cheaper and (dearer or high < 0)) or (dearer and low > 0):
        return "trades off"
    return "within noise"
