"""Trains several designs on equal terms and measures them. `compare` and `ablate` share this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nas_mask.analysis.given import GivenModel, time_beside
from nas_mask.analysis.results import Comparison, Measured, timed
from nas_mask.analysis.verdicts import LEAST_LEARNT
from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.data.dataset import Dataset
from nas_mask.data.splits import final_split
from nas_mask.deploy.benchmark import Speed
from nas_mask.deploy.convert.onnx_graphs import quick_graph
from nas_mask.jobs.batch import name_jobs
from nas_mask.jobs.job import MODEL_FILE, Job, Result
from nas_mask.metrics.scores import ClassAccuracy
from nas_mask.models.checkpoint import Model
from nas_mask.training.recipe import Recipe
from nas_mask.training.spec import TrainSpec

RATE_FACTORS = (1, 1 / 3, 3, 1 / 9, 2)
_PROBE_SHARE = 1 / 3
_STILL_IMPROVING = 0.01

Train = Callable[[Mapping[str, Job], str], dict[str, Result]]


@dataclass(frozen=True)
class Length:
    """How long the user wants each training to be, if they have said."""

    images: int
    steps: int | None = None
    epochs: float | None = None
    ranks: int = 1

    def steps_for(self, recipe: Recipe, usual_epochs: float | None = None) -> int:
        return self.steps or recipe.steps_for(self.images, self.epochs or usual_epochs, self.ranks)


@dataclass(frozen=True)
class Contender:
    """A row of a comparison: a spec, which is trained once for each seed."""

    name: str
    spec: TrainSpec
    reference: bool = False
    changes: tuple[str, ...] = ()

    @property
    def rate(self) -> float:
        return Recipe.parse(self.spec.recipe).rate


@dataclass(frozen=True)
class Contest:
    root: Path
    dataset: Dataset
    train: Train
    seeds: int
    target: str
    ranks: int = 1
    data_settings: dict[str, Any] = field(default_factory=dict)

    def with_best_rates(self, contenders: Sequence[Contender], count: int) -> list[Contender]:
        """Tries `count` learning rates for each reference, on the selection split."""
        options = [
            replace(own, spec=own.spec.replace(recipe=own.spec.recipe | {"lr": own.rate * factor}))
            for own in contenders
            if own.reference and count > 1
            for factor in RATE_FACTORS[:count]
        ]
        probes = []
        for option in options:
            steps = max(1, round((option.spec.steps or 0) * _PROBE_SHARE))
            spec = option.spec.replace(steps=steps, ranks=self.ranks, train_on="fit")
            probes.append(Job(spec=spec, score_on="selection", data_settings=self.data_settings))
        results = [result for _, result in self._train(probes, "learning-rate probes")]
        scores = [result.accuracy.map if result.accuracy else -1 for result in results]
        # The first of equals wins, which is the recipe's own rate.
        ranked = [options[place] for place in np.argsort(np.negative(scores), kind="stable")]
        return [next((own for own in ranked if own.name == c.name), c) for c in contenders]

    def run(self, contenders: Sequence[Contender], given: Sequence[GivenModel] = ()) -> Comparison:
        jobs = [self._job(c, seed) for c in contenders for seed in range(self.seeds)]
        trained = self._train(jobs, "models")
        for name, result in trained:
            if result.state != "complete":
                raise UserError(f"{self.root / name}: the training failed: {result.cause}")
        log.info("Timing all models in one pass.")
        rows = [dict(trained[at : at + self.seeds]) for at in range(0, len(jobs), self.seeds)]
        models = [Model.load(self.root / next(iter(row)) / MODEL_FILE) for row in rows]
        speeds = time_beside(models, given, self.target, self.dataset)
        measured = list(map(self._measure, contenders, rows, models, speeds))
        measured += map(GivenModel.measured, given, speeds[len(models) :])
        split, device = final_split(self.dataset), speeds[0].device
        steps = " or ".join(dict.fromkeys(f"{contender.spec.steps:,}" for contender in contenders))
        method = (
            f"Trained for {steps} steps on train and scored on {split}; means of {self.seeds} "
            f"seed{'s' * (self.seeds > 1)}. Timed in one pass: {self.target} on {device}."
        )
        if helped := [c.name for c in contenders if c.spec.architecture.get("pretrained")]:
            method += f" Only {' and '.join(helped)} started from pretrained weights."
        if taught := [c.name for c in contenders if c.spec.recipe.get("teacher")]:
            who = "All" if len(taught) == len(contenders) else f"Only {' and '.join(taught)}"
            method += f" {who} had a teacher."
        return Comparison(
            models=measured,
            split=split,
            seeds=self.seeds,
            target=self.target,
            device=device,
            method=method + "".join(own.caveats for own in given),
        )

    def _train(self, jobs: Sequence[Job], what: str) -> list[tuple[str, Result]]:
        """Each job's folder and result. No later command trains the same thing again."""
        names = name_jobs(self.root, "trainings", jobs)
        results = self.train(dict(zip(names, jobs, strict=True)), what)
        return [(name, results[name]) for name in names]

    def _job(self, contender: Contender, seed: int) -> Job:
        return Job(
            spec=contender.spec.replace(seed=seed, ranks=self.ranks),
            score_on=final_split(self.dataset),
            detailed=True,
            data_settings=self.data_settings,
        )

    def _measure(
        self, contender: Contender, trained: dict[str, Result], model: Model, speed: Speed
    ) -> Measured:
        results = list(trained.values())
        scores = [result.accuracy for result in results if result.accuracy]
        keys = ("map50", "map", "precision", "recall", "f1")
        means = {key: np.mean([getattr(own, key) for own in scores]) for key in keys}
        gain = means["map"] - np.mean([result.midway_map or 0 for result in results])
        return Measured(
            name=contender.name,
            reference=contender.reference,
            changes=contender.changes,
            **means,
            map_spread=np.std([own.map for own in scores], ddof=1) if len(scores) > 1 else None,
            per_class={
                name: _mean_of([own.per_class[name] for own in scores])
                for name in scores[0].per_class
            },
            params=results[0].params,
            macs=results[0].macs,
            bytes=len(quick_graph(model.network)),
            **timed(speed),
            steps=contender.spec.steps,
            lr=contender.rate,
            still_improving=bool(gain > _STILL_IMPROVING or means["map"] < LEAST_LEARNT),
            checkpoints=[f"{name}/{MODEL_FILE}" for name in trained],
        )


def _mean_of(seeds: list[ClassAccuracy]) -> ClassAccuracy:
    means = {
        key: np.mean([getattr(own, key) for own in seeds], axis=0)
        for key in ClassAccuracy.model_fields
    }
    return ClassAccuracy(**{key: mean.tolist() for key, mean in means.items()})
