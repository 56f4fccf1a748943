"""The analysis of design choices, on made-up trials whose true effects are known."""

import numpy as np
import pytest
from helpers import how_many

from nas_mask.analysis.claims import CLAIMS
from nas_mask.analysis.effects import effects_of
from nas_mask.search.front import Entry
from nas_mask.search.space_files import load_space

AXES = {f"axis{n}": list("abcde"[: 2 + n % 4]) for n in range(12)}
AXES |= {"width": list("1234"), "attention": ["none", "se", "eca"], "sites": ["p5", "p4"]}


def made_up(random, count, planted=0.0, noise=None, tied=False):
    """Width buys accuracy only through latency. `axis1: a` adds `planted` for free."""
    found = []
    for _ in range(count):
        drawn = zip(AXES.items(), random.integers(60, size=len(AXES)).tolist(), strict=True)
        choices = {axis: labels[n % len(labels)] for (axis, labels), n in drawn}
        if choices["attention"] == "none":
            del choices["sites"]
        if tied and random.random() < 0.6:  # as when a sampler has come to favour both
            choices["axis1"] = choices["axis2"] = "a"
        cost = 0.5 * int(choices["width"]) + 0.2 * ("sites" in choices) + random.normal(0, 0.03)
        score = 0.3 + 0.06 * cost + planted * (choices["axis1"] == "a")
        score += noise(random, choices) if noise else random.normal(0, 0.015)
        found.append(Entry.model_construct(map=score, latency_ms=np.exp(cost), choices=choices))
    return found


def flagged(found):
    effects = effects_of(found, AXES).effects
    return {(own.axis, own.choice): own for own in effects if own.finding in ("helps", "hurts")}


def sometimes_fails(random, _):
    return random.normal(0, 0.01) - 0.2 * (random.random() < 0.05)


def unsteady_choice(random, choices):
    return random.normal(0, 0.04 if choices["axis3"] == "e" else 0.01)


@pytest.mark.parametrize(
    ("count", "terms"),
    [
        (20, {}),
        (150, {}),
        (100, {"noise": sometimes_fails}),
        (100, {"noise": unsteady_choice}),
        (150, {"planted": 0.1}),
        (48, {"planted": 0.05, "tied": True}),
    ],
)
def test_under_5_percent_of_reports_flag_a_false_effect(count, terms):
    random, reports = np.random.default_rng(0), how_many(100, 1000)
    true = {"axis1"} if "planted" in terms else set()
    false = sum(
        bool({axis for axis, _ in flagged(made_up(random, count, **terms))} - true)
        for _ in range(reports)
    )
    print(f"{count} trials, {terms}: {false / reports:.1%} of reports")
    assert false / reports < 0.05


def test_a_planted_effect_of_two_hundredths_is_found():
    random = np.random.default_rng(0)
    reports = [flagged(made_up(random, 150, 0.02)) for _ in range(how_many(40, 1000))]
    hits = [own["axis1", "a"] for own in reports if ("axis1", "a") in own]
    print(f"found in {len(hits) / len(reports):.1%} of reports")
    assert len(hits) >= 0.95 * len(reports) and {own.finding for own in hits} == {"helps"}
    assert np.mean([own.gain for own in hits]) == pytest.approx(0.02, abs=0.002)
    assert np.mean([own.low < 0.02 < own.high for own in hits]) >= 0.95


@pytest.mark.quick
def test_it_names_what_it_cannot_judge():
    found = made_up(np.random.default_rng(0), 200, 0.05)
    for place, entry in enumerate(found):
        entry.choices.update(fixed="x", twin=entry.choices["axis0"], rare="ab"[place < 2])
    axes = AXES | {"fixed": "xy", "dormant": "pq", "twin": "ab", "rare": "abc"}
    result = effects_of(found, axes)
    assert result.never_varied == {"fixed": "x", "dormant": None}
    assert result.never_tried == {"rare": ["c"]}
    unknown = {own.axis for own in result.effects if own.finding == "not estimable"}
    assert unknown == {"axis0", "twin", "rare"}
    assert (result.effects[0].axis, result.effects[0].choice) == ("axis1", "a")
    assert "Never varied: fixed, dormant." in result.table().caption


@pytest.mark.parametrize("count", [1, 2, 3, 6, 7])
def test_a_few_trials_prove_nothing(count):
    assert not flagged(made_up(np.random.default_rng(0), count))


def test_the_papers_space_tests_every_claim_and_finds_the_one_that_holds():
    space, generator, found = load_space("papers"), np.random.default_rng(0), []
    for _ in range(600):
        choices = space.walk(lambda _, labels: labels[generator.integers(len(labels))])
        cost = generator.normal(0, 0.5)
        score = 0.3 + 0.05 * cost + generator.normal(0, 0.015)
        score += {"cbam": 0.02, "edam": -0.02}.get(choices["attention"], 0)
        found.append(Entry.model_construct(map=score, latency_ms=np.exp(cost), choices=choices))
    claims = effects_of(found, space.axes).claims
    assert len(claims) == len(CLAIMS) and all(own.gain is not None for own in claims)
    decided = {own.choice: own.finding for own in claims if own.finding in ("helps", "hurts")}
    assert decided == {"cbam": "helps", "edam": "hurts"}
