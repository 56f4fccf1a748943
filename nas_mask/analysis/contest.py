"""Trains several designs on equal terms and measures them. `compare` and `ablate` share this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nas_mask.analysis.results import Comparison, Measured
from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.data.dataset import Dataset
from nas_mask.data.splits import final_split
from nas_mask.deploy.benchmark import Speed, bench_models
from nas_mask.deploy.convert.onnx_graphs import quick_graph
from nas_mask.jobs.records import MATCHES_FILE, MODEL_FILE, Job, Result
from nas_mask.metrics.resampling import Matches
from nas_mask.metrics.scores import ClassAccuracy
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.training.recipe import Recipe

RATE_FACTORS = (1, 1 / 3, 3, 1 / 9, 2)
_PROBE_SHARE = 1 / 3
_STILL_IMPROVING = 0.01
LEAST_LEARNT = 0.02  # below this mAP50-95, a model has not begun to learn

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
    name: str
    architecture: Architecture
    recipe: Recipe
    steps: int
    reference: bool = False
    changes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Contest:
    root: Path
    dataset: Dataset
    train: Train
    seeds: int
    target: str
    ranks: int = 1

    def with_best_rates(self, contenders: Sequence[Contender], count: int) -> list[Contender]:
        """Tries `count` learning rates for each reference, on the selection split."""
        options = {
            contender.name: [
                replace(
                    contender, recipe=contender.recipe.replace(lr=contender.recipe.rate * factor)
                )
                for factor in RATE_FACTORS[:count]
            ]
            for contender in contenders
            if contender.reference and count > 1
        }

        def probe(option: Contender) -> Job:
            steps = max(1, round(option.steps * _PROBE_SHARE))
            job = self._job(replace(option, steps=steps), seed=0)
            return job.replace(train_on="fit", score_on="selection", detailed=False)

        jobs = [probe(option) for own in options.values() for option in own]
        results = self.train({_name(job): job for job in jobs}, "learning-rate probes")

        def accuracy(option: Contender) -> float:
            scored = results[_name(probe(option))].accuracy
            return scored.map if scored else -1

        return [max(options.get(c.name, []), key=accuracy, default=c) for c in contenders]

    def run(self, contenders: Sequence[Contender]) -> Comparison:
        jobs = [self._job(c, seed) for c in contenders for seed in range(self.seeds)]
        results = self.train({_name(job): job for job in jobs}, "models")
        for name, result in results.items():
            if result.state != "complete":
                raise UserError(f"{self.root / name}: the training failed: {result.cause}")
        log.info("Timing all models in one pass.")
        models = [Model.load(self.root / self._names(c)[0] / MODEL_FILE) for c in contenders]
        speeds = bench_models(models, self.target, self.dataset)
        measured = [
            self._measure(
                contender, [results[name] for name in self._names(contender)], model, speed
            )
            for contender, model, speed in zip(contenders, models, speeds, strict=True)
        ]
        split, device = final_split(self.dataset), speeds[0].device
        steps = " or ".join(dict.fromkeys(f"{contender.steps:,}" for contender in contenders))
        method = (
            f"Trained for {steps} steps on train and scored on {split}; means of {self.seeds} "
            f"seed{'s' * (self.seeds > 1)}. Timed in one pass: {self.target} on {device}."
        )
        return Comparison(
            models=measured,
            split=split,
            seeds=self.seeds,
            target=self.target,
            device=device,
            method=method,
        )

    def matches(self, contender: Contender) -> list[Matches]:
        return [Matches.load(self.root / name / MATCHES_FILE) for name in self._names(contender)]

    def _names(self, contender: Contender) -> list[str]:
        return [_name(self._job(contender, seed)) for seed in range(self.seeds)]

    def _job(self, contender: Contender, seed: int) -> Job:
        return Job(
            architecture=contender.architecture.to_json(),
            recipe=contender.recipe.to_json(),
            seed=seed,
            steps=contender.steps,
            ranks=self.ranks,
            score_on=final_split(self.dataset),
            detailed=True,
        )

    def _measure(
        self, contender: Contender, results: list[Result], model: Model, speed: Speed
    ) -> Measured:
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
            latency_ms=speed.latency_ms,
            end_to_end_ms=speed.end_to_end_ms,
            fps=1000 / (speed.end_to_end_ms or speed.latency_ms),
            size=contender.architecture.size.to_json(),
            steps=contender.steps,
            lr=contender.recipe.rate,
            still_improving=bool(gain > _STILL_IMPROVING or means["map"] < LEAST_LEARNT),
            checkpoints=[f"{name}/{MODEL_FILE}" for name in self._names(contender)],
        )


def _name(job: Job) -> str:
    """By content, so that no later command trains the same thing again."""
    return f"trainings/{job.key}"


def _mean_of(seeds: list[ClassAccuracy]) -> ClassAccuracy:
    means = {
        key: np.mean([getattr(own, key) for own in seeds], axis=0)
        for key in ClassAccuracy.model_fields
    }
    return ClassAccuracy(**{key: mean.tolist() for key, mean in means.items()})
