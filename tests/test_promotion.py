"""Halving's decisions, from hand-fed numbers."""

import math
import random

import numpy as np
import pytest

from nas_mask.jobs.job import Job, Result
from nas_mask.search.halving.affordability import affordable
from nas_mask.search.halving.forecast import forecast
from nas_mask.search.halving.promotion import next_to_promote, rung_steps, screened_one_in
from nas_mask.search.trial import Record, Trial

pytestmark = pytest.mark.quick
RUNGS, GOAL = (0, 128, 1000), {"latency": 8}


def model(number, latency, *scores, sent_to=None, params=1000, failed=False, **choices):
    reached = RUNGS[len(scores)]
    return Trial(
        number=number,
        choices=choices or {"name": str(number)},
        costs={"latency": latency, "macs": 1e8 * latency, "params": params},
        scores=dict(zip(RUNGS[1:], scores, strict=False)),
        reached=reached,
        sent_to=sent_to or reached,
        failed=failed,
    )


FRONT = [model(0, 1, 0.10, 0.20), model(1, 2, 0.15, 0.30), model(2, 6, 0.20, 0.40)]


def chosen(*others, goal=GOAL, last_ones=False):
    found = next_to_promote([*FRONT, *others], RUNGS, goal, {0, 1, 2}, last_ones)
    return found and found.number


@pytest.mark.parametrize("steps", [1, 2, 127, 128, 129, 300, 1000, 4000, 10**6])
def test_rungs_rise_from_nothing_to_the_full_length(steps):
    first, *between, last = rung_steps(steps)
    assert (first, last) == (0, steps) and bool(between) == (steps >= 128)
    assert between == sorted(set(between)) and all(64 <= rung <= steps / 2 for rung in between)


def test_longer_trials_are_chosen_from_more_candidates():
    assert [screened_one_in(steps) for steps in (20, 480, 1000, 10**6)] == [3, 6, 12, 12]


def test_a_long_search_screens_less_strictly():
    sent = [model(n, 2, sent_to=128) for n in range(100)]
    timed = [model(n, 2) for n in range(100, 1203)]
    assert next_to_promote([*sent, *timed[:-1]], RUNGS, GOAL) is None
    assert next_to_promote([*sent, *timed], RUNGS, GOAL) in timed


def test_the_trained_rung_promotes_one_in_two():
    best, poor, middling = model(3, 2, 0.25), model(4, 2, 0.05), model(5, 2, 0.1)
    assert next_to_promote([best], RUNGS[1:], GOAL) is None
    assert next_to_promote([best, poor], RUNGS[1:], GOAL) == best
    sent = [best._replace(sent_to=1000), poor, middling]
    assert next_to_promote(sent, RUNGS[1:], GOAL) is None
    assert next_to_promote(sent, RUNGS[1:], GOAL, last_ones=True) == middling
    assert next_to_promote([*sent, model(6, 1, 0.24)], RUNGS[1:], GOAL).number == 6


def test_it_promotes_one_in_four_while_none_promises_anything():
    best, poor = model(3, 2, 0.25, sent_to=1000), [model(n, 2, 0.1 - n / 100) for n in range(7)]
    poor = [own._replace(number=10 + own.number) for own in poor]
    assert next_to_promote([best, *poor[:6]], RUNGS[1:], GOAL) is None
    assert next_to_promote([best, *poor], RUNGS[1:], GOAL) == poor[0]


def test_each_backbone_has_its_own_curve_over_cost():
    known = [model(n, 2 + n, 0.3 * (n % 2), backbone="ab"[n % 2], own=str(n)) for n in range(4)]
    asked = [model(9, 3.5, backbone=name, **dict.fromkeys("uvwxyz", "1")) for name in "ab"]
    assert forecast(known, asked)[0] == pytest.approx([0, 0.3], abs=0.05)


def test_one_in_twelve_goes_on_from_being_timed():
    timed = [model(n, 1 + n) for n in range(12)]
    assert next_to_promote(timed[:11], RUNGS, GOAL) is None
    assert next_to_promote(timed, RUNGS, GOAL) in timed


def test_one_that_no_model_beats_goes_before_a_more_accurate_dominated_one():
    assert chosen(model(3, 7, 0.19), model(4, 0.5, 0.16), model(5, 2.2, 0.14)) == 4


def test_a_fast_model_that_is_far_too_weak_to_ship_waits():
    assert chosen(model(3, 0.3, 0.03), model(4, 3, 0.19), model(5, 7, 0.05)) == 4


def test_the_budget_bounds_the_networks_by_the_best_pace_seen():
    def timed(number, latency, batch, seconds=0):
        job = Job(spec={"architecture": {}, "recipe": {"batch": batch}})
        result = Result(state="complete", finished=0, steps=128 * bool(seconds), seconds=seconds)
        trial = model(number, latency, *[0.1] * bool(seconds))
        return trial._replace(records=(Record(number, "", job, result),))

    def numbers(*trained, budget=1800):
        waiting = [timed(0, 2.9, 8), timed(1, 3.1, 8), timed(2, 2.9, 24), timed(3, 0.9, 24)]
        return [own.number for own in affordable([*waiting, *trained], 1000, budget)]

    # 100 MMACs take 100 s in full, so a sixth of 30 minutes pays for 300 at that batch.
    assert numbers(timed(4, 1, 8, 12.8)) == [0, 3, 4]
    assert numbers(timed(4, 1, 8, 12.8), timed(5, 9, 8, 999)) == [0, 3, 4, 5]
    assert numbers(timed(4, 1, 8, 12.8), timed(5, 2, 8, 12.8)) == [0, 1, 3, 4, 5]
    assert numbers(timed(4, 1, 8, 12.8), budget=None) == [0, 1, 2, 3, 4]
    assert numbers() == [0, 1, 2, 3]
    start = timed(4, 3, 8, 77)._replace(sent_to=1000)  # it takes a third of the budget
    assert numbers(start) == [0, 3, 4]
    assert numbers(start._replace(weights_of=9)) == [4]


def test_of_two_that_are_not_dominated_the_one_in_a_gap_goes_first():
    assert chosen(model(3, 5.8, 0.19), model(4, 3, 0.19), model(5, 7, 0.05)) == 4


def test_a_gap_is_taken_by_a_model_under_way_and_freed_if_that_fails():
    waiting = [model(3, 3, 0.2), model(4, 1.5, 0.17), *(model(n, 7, 0.1) for n in (5, 6, 7))]
    assert chosen(*waiting, model(8, 2.9, 0.24, sent_to=1000)) == 4
    assert chosen(*waiting, model(8, 2.9, 0.24, sent_to=1000, failed=True)) == 3


def test_every_cost_that_is_an_objective_counts():
    waiting = [model(3, 2.5, 0.17, params=100), model(4, 2.5, 0.18), model(5, 7, 0.1)]
    assert chosen(*waiting) == 4
    assert chosen(*waiting, goal={"latency": 8, "params": None}) == 3
    assert chosen(*waiting, goal={}) == 4


def test_untrained_candidates_are_screened_by_cost_and_by_what_their_choices_did():
    tried = [model(10 + n, 2, 0.05 + 0.2 * (n % 2), act=str(n % 2)) for n in range(6)]
    tried[:3] = [own._replace(sent_to=1000) for own in tried[:3]]
    slow = [model(20 + n, 7.9, act="0") for n in range(76)]
    assert chosen(*tried, *slow, model(3, 1.5, act="0"), model(4, 1.5, act="1")) == 4


@pytest.mark.parametrize("seed", range(5))
def test_the_forecast_beats_a_candidates_own_noisy_score(seed):
    generator, known, truths = random.Random(seed), [], []
    for number in range(80):
        latency, act = math.exp(generator.uniform(-1, 2)), generator.choice("ab")
        truths.append(0.3 + 0.04 * math.log(latency) + 0.04 * (act == "b"))
        scores = [truths[-1] / 2 + generator.gauss(0, 0.02), truths[-1] + generator.gauss(0, 0.01)]
        known.append(model(number, latency, *scores[: 1 + (number < 12)], act=act))
    means, deviations = forecast(known, known[12:])
    errors = means - truths[12:]
    own = np.array([2 * candidate.scores[128] for candidate in known[12:]]) - truths[12:]
    assert np.abs(errors).mean() < 0.5 * np.abs(own).mean()
    assert (np.abs(errors) < 3 * deviations).mean() > 0.9


def test_scores_that_say_nothing_still_give_a_decision():
    for scores in ([], [0.0]):
        blank = [model(n, 1 + n / 4, *scores) for n in range(12)]
        assert next_to_promote(blank, RUNGS, GOAL).number == 0
