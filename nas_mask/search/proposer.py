"""Proposes a search's next candidate, by an Optuna sampler or by mutating a good one."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState

from nas_mask.base.errors import UserError
from nas_mask.search.outcomes import conclude, make_study, outcome
from nas_mask.search.run import Run
from nas_mask.search.space import Choices, Space
from nas_mask.search.trial import Trial
from nas_mask.training.spec import TrainSpec

_STARTUP_TRIALS = 10
_RANDOM_TRIES = 2000
_CHANGES = (1, 3)  # the fewest and most axes drawn again when a parent is mutated
_SAMPLER_EVERY = 4  # the other proposals mutate a parent
# TPE's cost grows with the scores that it has heard, so with every so many it is asked less often.
_SCORES_PER_THINNING = 200


class Proposer:
    """The sampler learns from each trial's first score, in a study of this process alone.

    An ordered axis is an integer to it, the choice's rank from the smallest. Any other axis is
    categorical. A user's own `sampler` makes every proposal after the starting points.
    """

    def __init__(
        self,
        run: Run,
        space: Space,
        spec_of: Callable[[Choices], TrainSpec],
        starts: Sequence[Choices],
        sampler: BaseSampler | None = None,
    ) -> None:
        self._experiment, self._space, self._spec_of = run.experiment, space, spec_of
        self._starts, self._own_sampler = list(starts), sampler
        self._ranked = {axis: ranked for axis in space.axes if (ranked := space.ranked(axis))}
        self._storage = InMemoryStorage()
        self._study = make_study(self._storage, "proposals", run.experiment.objectives, sampler)
        # Exhaustive samplers call this at their end, and it raises outside `optimize`.
        self._study.stop = lambda: None  # type: ignore[method-assign]
        self._keys: set[str] = set()
        self._pending: dict[int, int] = {}  # a trial's number in the run -> that in this study
        self._heard: set[int] = set()

    def observe(self, trials: Sequence[Trial]) -> None:
        """Takes note of what all workers have proposed, and of how it did."""
        for trial in trials:
            if trial.number in self._heard:
                continue
            self._keys.add(trial.records[0].job.spec.key)
            judged = (r for r in trial.records if r.job.kind != "measure" or r.state != "complete")
            record = next(judged, None)
            if trial.weights_of is not None:  # its score would not compare with a first rung's
                self._heard.add(trial.number)
                self._pending.pop(trial.number, None)
            elif record and record.result and not record.result.is_transient:
                self._hear(trial, outcome(trial, record, self._experiment.objectives))
            elif record and record.job.kind == "full" and trial.number not in self._pending:
                self._pending[trial.number] = self._add(trial.choices, state=TrialState.RUNNING)

    def start_with(self, choices: Choices) -> None:
        self._starts.append(choices)

    def propose(self, number: int, parents: Sequence[Choices] = ()) -> Choices | None:
        """A candidate that is valid and new, or None if the space has no more."""
        while self._starts:
            if self.claim(start := self._starts.pop(0)):
                return start
        # The seed follows the trial's number, so that no two workers or restarts repeat each other.
        generator = random.Random(f"{self._experiment.seed}/{number}")
        every = _SAMPLER_EVERY * (1 + len(self._heard) // _SCORES_PER_THINNING)
        if parents and number % every and not self._own_sampler:
            return self._near(generator.choice(parents), generator, generator.randint(*_CHANGES))
        self._study.sampler = self._own_sampler or self._sampler(generator.getrandbits(32))
        try:
            asked = self._study.ask()
            choices = self._space.walk(lambda axis, _: self._suggest(asked, axis))
        except (ValueError, ImportError) as error:
            name = type(self._study.sampler).__name__
            raise UserError(f"the sampler {name} cannot search this space: {error}") from error
        if self.claim(choices):
            self._pending[number] = asked.number
            return choices
        self._study.tell(asked, state=TrialState.FAIL)
        # A repeat marks a promising spot, so try its neighbours before the whole space.
        return self._near(choices, generator, 1)

    def _sampler(self, seed: int) -> BaseSampler:
        if self._experiment.strategy == "random":
            return RandomSampler(seed)
        return TPESampler(
            seed=seed,
            multivariate=True,
            group=True,
            n_startup_trials=_STARTUP_TRIALS,
            # Under halving most proposals never get a score, and must not count as poor ones.
            constant_liar=self._experiment.strategy != "halving",
        )

    def claim(self, choices: Choices) -> bool:
        """Whether they are valid and new. From now on they are not new."""
        try:
            key = self._spec_of(choices).key
        except UserError:
            return False
        is_new = key not in self._keys
        self._keys.add(key)
        return is_new

    def _near(self, choices: Choices, generator: random.Random, changes: int) -> Choices | None:
        def mutated(count: int) -> Choices:
            kept = generator.sample(sorted(choices), max(0, len(choices) - count))
            return self._space.draw(generator, {axis: choices[axis] for axis in kept})

        nearby = (mutated(changes + tries // 10) for tries in range(_RANDOM_TRIES))
        return next(filter(self.claim, nearby), None)

    def _suggest(self, asked: optuna.Trial, axis: str) -> str:
        if ranked := self._ranked.get(axis):
            return ranked[asked.suggest_int(axis, 0, len(ranked) - 1)]
        return asked.suggest_categorical(axis, list(self._space.axes[axis]))

    def _hear(self, trial: Trial, ending: dict[str, Any]) -> None:
        self._heard.add(trial.number)
        if (own := self._pending.pop(trial.number, None)) is None:
            self._add(trial.choices, **ending)
        else:
            running = self._study.get_trials(deepcopy=False)[own]
            conclude(self._study, self._storage, running, **ending)

    def _add(self, choices: Choices, **standing: Any) -> int:
        """Enters a candidate that the sampler did not propose. Returns its number here."""
        params: dict[str, Any] = dict(choices)
        distributions: dict[str, BaseDistribution] = {}
        for axis, label in choices.items():
            if ranked := self._ranked.get(axis):
                params[axis] = ranked.index(label)
                distributions[axis] = IntDistribution(0, len(ranked) - 1)
            else:
                distributions[axis] = CategoricalDistribution(list(self._space.axes[axis]))
        entry = optuna.create_trial(params=params, distributions=distributions, **standing)
        self._study.add_trial(entry)
        return len(self._study.get_trials(deepcopy=False)) - 1
