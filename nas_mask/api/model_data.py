"""The dataset that goes with a trained model, wherever it lies now."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nas_mask.api.arguments import PathLike, data_source
from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.data.dataset import DATASET_FILE, SPLIT_ORDER, Dataset
from nas_mask.data.provenance import Provenance
from nas_mask.data.source import DataSource
from nas_mask.jobs.job import MODEL_FILE, RUN_FILE, Job
from nas_mask.models.signature import Signature
from nas_mask.search.run import Run


class _Origin(NamedTuple):
    provenance: Provenance | None
    stored: Dataset | None = None  # of the training or run that the model lies in
    run: Run | None = None


def dataset_for(
    model: Path,
    signature: Signature | None,
    data: PathLike | None,
    labels: str | None = None,
    split: str | None = None,
) -> Dataset | None:
    """`data`, or else the data that a model was trained on if it is still on this machine.

    A copy of that data is relabelled and split as it was for the training. If it has a `split`
    on disk, the result is the data as it lies there, duplicates and all.
    """
    provenance, stored, run = _origin(model, signature)
    if data is None:
        if run and stored and not stored.path(0).exists():
            with suppress(UserError):  # `search` may have been told of its new place
                return run.dataset_here()
        return stored if stored and stored.path(0).exists() else None
    source = source_for(data_source(data, labels), provenance)
    dataset = source.read()
    # Of several sources, some may have no splits on disk.
    if split in dataset.splits and (split == "all" or not dataset.folders):
        return dataset
    now = source.prepare(dataset)
    same_settings = provenance is None or provenance.settings in ({}, source.settings)
    return stored.moved_to(now) if stored and same_settings and not stored.differences(now) else now


def source_for(source: DataSource, provenance: Provenance | None) -> DataSource:
    """A bare folder that holds a model's training images gets the settings that they had."""
    if not (provenance and provenance.settings) or source.settings:
        return source
    with suppress(UserError):  # its classes are others by now
        again = source.replace(**provenance.settings)
        if provenance.covers(again.read().digests).any():
            settings = ", ".join(provenance.settings)
            log.info("The data holds the model's training images, so it takes their %s.", settings)
            return again
    return source


def provenance_of(model: Path, signature: Signature | None) -> Provenance | None:
    return (signature and signature.provenance) or _origin(model, signature).provenance


def count_trained_on(model: Path, signature: Signature | None, dataset: Dataset, split: str) -> int:
    """How many images of a split the model is known to have been trained on. It warns of them."""
    images, provenance = dataset.split(split), provenance_of(model, signature)
    if provenance is None:
        if split != "train" and _is_ours(dataset, split):
            message = "%s does not record its training images, and the %s split may hold some."
            log.warning(message, model, split)
        return 0
    if count := int(provenance.covers(dataset.digests[images]).sum()):
        message = "%s was trained on at least %d of these %d images, so its scores are flattered."
        log.warning(message, model, count, len(images))
    return count


def _is_ours(dataset: Dataset, split: str) -> bool:
    """Whether we made the split. Versions up to 0.3 made theirs otherwise."""
    return SPLIT_ORDER[dataset.given_splits[dataset.split(split)[0]]] != split


def _origin(model: Path, signature: Signature | None) -> _Origin:
    folder, provenance = model.absolute().parent, signature.provenance if signature else None
    roots = [own for own in (folder, folder.parent.parent) if (own / DATASET_FILE).exists()]
    if model.name != MODEL_FILE or not roots or not (job := Job.find(folder)):
        return _Origin(provenance)
    run = Run(roots[0]) if (roots[0] / RUN_FILE).exists() else None
    stored = Dataset.load(roots[0] / DATASET_FILE)
    if provenance is None:  # a checkpoint of version 0.3 or earlier, whose folder still tells
        settings = run.experiment.data.settings if run else {}
        provenance = Provenance.of(stored.digests[stored.split(job.spec.train_on)], settings, [])
    return _Origin(provenance, stored, run)
