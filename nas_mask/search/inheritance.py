"""Starts a search from an earlier run's front and weights."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.files import file_digest
from nas_mask.base.progress import log
from nas_mask.data.dataset import Dataset
from nas_mask.data.provenance import Provenance
from nas_mask.data.source import DataSource
from nas_mask.models.checkpoint import Model
from nas_mask.search.donors import donors_of
from nas_mask.search.front import Entry, entries
from nas_mask.search.picking import best_weights
from nas_mask.search.run import Donor, Run
from nas_mask.search.space import Space

INHERITED = "inherited"
_HELD_OUT = ("selection", "val", "test")


def source_after(earlier: Run, source: DataSource) -> DataSource:
    """A bare folder takes the earlier run's settings if they fit, and so keeps its splits."""
    if not source.settings:
        with suppress(UserError):  # it has other classes
            (again := source.replace(**earlier.experiment.data.settings)).read()
            return again
    return source


@dataclass(frozen=True)
class Inheritance:
    models: dict[str, tuple[Entry, Model]]  # by the name of the starting point that each becomes

    @classmethod
    def of(cls, earlier: Run, dataset: Dataset) -> Self:
        """A finalist's weights serve unless they would leak."""
        if not (donors := donors_of(earlier)):
            raise UserError(f"{earlier.folder}: has no finished model to start from")
        models, held_out = {}, dataset.digests[_held_out(dataset)]
        trials = {own.trial: own for own in entries(earlier)}
        for entry in donors:
            model = _load(earlier, best_weights(earlier, entry))
            if _trained_on([model], held_out).any():
                model = _load(earlier, entry)
            trained = trials.get(entry.owner, entry)  # it goes on at the size that it began at
            models[f"{earlier.board.root.name} {trained.trial}"] = trained, model
        return cls(models)

    def starting(self, space: Space) -> Space:
        """With these models for its starting points, as far as it has their choices."""
        start = {
            name: {
                axis: own for axis, own in entry.choices.items() if own in space.axes.get(axis, ())
            }
            for name, (entry, _) in self.models.items()
        }
        return space.replace(start=start)

    def without_leaks(self, dataset: Dataset) -> Dataset:
        """No image that an inherited model was trained on is scored."""
        seen = _trained_on([model for _, model in self.models.values()], dataset.digests)
        splits = dict(dataset.splits)
        for name in splits.keys() & _HELD_OUT:
            splits[name] = splits[name][~seen[splits[name]]]
            if not len(splits[name]):
                raise UserError(
                    f"{dataset.root}: the earlier run was trained on all of its {name} images, "
                    "so nothing could be scored fairly; search without --from"
                )
        if count := int(seen[_held_out(dataset)].sum()):
            log.warning(
                "The earlier run was trained on %d held-out images; they are not scored.", count
            )
        return replace(dataset, splits=splits)

    def save(self, folder: Path) -> list[Donor]:
        """Into the new run, which must not depend on the earlier one staying where it is."""
        donors = []
        for entry, model in self.models.values():
            model.save(folder / (file := f"{INHERITED}/{entry.trial:04}.ckpt"))
            digest = file_digest(folder / file)
            donors.append(Donor(choices=entry.choices, file=file, digest=digest, steps=entry.steps))
        return donors


def _load(run: Run, entry: Entry) -> Model:
    model = Model.load(Path(entry.checkpoint))
    if model.signature.provenance is None:  # a checkpoint of version 0.3 or earlier
        digests = run.dataset.digests[run.dataset.split(model.origin["train_on"])]
        model.signature = model.signature.replace(provenance=Provenance.of(digests, {}, []))
    return model


def _held_out(dataset: Dataset) -> np.ndarray:
    return np.unique(np.concatenate([dataset.splits[n] for n in _HELD_OUT if n in dataset.splits]))


def _trained_on(models: list[Model], digests: np.ndarray) -> np.ndarray:
    seen = np.zeros(len(digests), bool)
    for model in models:
        assert model.signature.provenance is not None
        seen |= model.signature.provenance.covers(digests)
    return seen
