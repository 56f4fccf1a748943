"""Which design choices mattered in a search, and whether the papers' claims hold in it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from nas_mask.analysis.claims import CLAIMS
from nas_mask.analysis.columns import columns
from nas_mask.analysis.intervals import t_quantile
from nas_mask.analysis.regression import Estimate, Regression
from nas_mask.base.tables import Column, Table, Tabular
from nas_mask.base.values import Value
from nas_mask.search.front import Entry

NEGLIGIBLE = 0.005  # of mAP50-95
_FALSE_ALARMS = 0.025  # of tables; well under 5 %, since real scores are not quite normal

Finding = Literal["helps", "hurts", "negligible", "unclear", "not estimable"]


class Effect(Value):
    """What `choice` adds to mAP50-95 over `against`, at equal latency."""

    axis: str
    choice: str
    against: str | None  # None for the axis's other choices together
    trials: int  # that made the choice
    gain: float | None
    low: float | None
    high: float | None
    finding: Finding
    paper: str | None = None  # that claims a gain


class Effects(Tabular, Value):
    """The intervals of `effects` all hold at once, 19 times in 20; so do those of `claims`."""

    trials: int
    effects: list[Effect]  # the axes with the surest effects first
    claims: list[Effect]  # those of the papers that the space can test
    never_varied: dict[str, str | None]  # axis -> its one choice, or None if it was never active
    never_tried: dict[str, list[str]]  # choices of the other axes

    def table(self) -> Table:
        fixed = ", ".join(self.never_varied)
        return self._table(
            self.effects,
            columns("axis", "choice"),
            "each choice adds over its axis's other choices",
            f" Never varied: {fixed}." * bool(fixed),
        )

    def claims_table(self) -> Table:
        named = columns("paper", "axis", "choice", "against")
        return self._table(self.claims, named, "each paper's choice adds over its baseline's")

    def _table(self, rows: list[Effect], named: list[Column], what: str, more: str = "") -> Table:
        return Table(
            named + columns("trials", "gain", "low", "high", "finding"),
            [row.model_dump(exclude=set() if row.paper else {"paper", "against"}) for row in rows],
            f"The mAP50-95 that {what} at equal latency, from {self.trials:,} trials, "
            f"with simultaneous 95 % intervals.{more}",
        )


def effects_of(found: Sequence[Entry], axes: Mapping[str, Collection[str]]) -> Effects:
    """`axes` has every choice that the space offers."""
    found = [entry for entry in found if entry.weights_of is None]  # the others repeat their luck
    regression = Regression(found)
    counts = regression.counts
    varied = {axis: own for axis, own in counts.items() if len(own) > 1}
    asked: list[dict[str, Any]] = [
        {"axis": axis, "choice": choice, "against": None}
        for axis in varied
        for choice in varied[axis]
    ]
    effects = _judged(regression, asked)
    sureness = dict.fromkeys(varied, -1.0)
    for own in effects:
        if own.gain is not None and own.high is not None:
            ratio = abs(own.gain) / max(own.high - own.gain, 1e-12)
            sureness[own.axis] = max(sureness[own.axis], ratio)
    testable = [c._asdict() for c in CLAIMS if {c.choice, c.against} <= set(axes.get(c.axis, ()))]
    untried = {
        axis: [c for c in axes.get(axis, ()) if c not in own] for axis, own in varied.items()
    }
    return Effects(
        trials=len(found),
        effects=sorted(effects, key=lambda e: (-sureness[e.axis], e.axis, -(e.gain or 0))),
        claims=_judged(regression, testable),
        never_varied={
            axis: next(iter(counts.get(axis, ())), None) for axis in axes if axis not in varied
        },
        never_tried={axis: own for axis, own in untried.items() if own},
    )


def _judged(regression: Regression, asked: Sequence[dict[str, Any]]) -> list[Effect]:
    """Gives each its interval, widened by Bonferroni's rule for the number of questions."""
    estimates, questions = [], set()
    for own in asked:
        axis, choice = own["axis"], own["choice"]
        others = [label for label in regression.counts.get(axis, ()) if label != choice]
        against = [own["against"]] if own["against"] else others
        estimates.append(regression.contrast(axis, choice, against))
        if estimates[-1]:  # A over B and B over A are one question
            questions.add((axis, frozenset([frozenset([choice]), frozenset(against)])))
    return [
        Effect(
            **own,
            trials=regression.counts.get(own["axis"], {}).get(own["choice"], 0),
            **_interval(estimate, len(questions)),
        )
        for own, estimate in zip(asked, estimates, strict=True)
    ]


def _interval(estimate: Estimate | None, questions: int) -> dict[str, Any]:
    if estimate is None:
        return {"gain": None, "low": None, "high": None, "finding": "not estimable"}
    margin = t_quantile(estimate.freedom, 1 - _FALSE_ALARMS / questions) * estimate.error
    low, high = estimate.gain - margin, estimate.gain + margin
    finding = "helps" if low > 0 else "hurts" if high < 0 else "unclear"
    if max(-low, high) < NEGLIGIBLE:
        finding = "negligible"
    return {"gain": estimate.gain, "low": low, "high": high, "finding": finding}
