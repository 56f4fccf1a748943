"""Checks on a training that starts from a checkpoint."""

from dataclasses import replace
from pathlib import Path

from nas_mask.api.model_data import count_trained_on, provenance_of
from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.data.dataset import Dataset
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model

_LEAST_ADOPTED = 0.3
_NAMED_PARTS = 8


def check_init(path: Path, architecture: Architecture, dataset: Dataset) -> Model:
    """Loads the checkpoint, and says what it gives the network and what it does not."""
    donor = Model.load(path)
    donor.signature = donor.signature.replace(provenance=provenance_of(path, donor.signature))
    share, fresh = Model.untrained(architecture, dataset.classes).adopt(donor)
    if share < _LEAST_ADOPTED:
        raise UserError(f"{path}: only {share:.0%} of the weights fit; it is another architecture")
    more = f" and {len(fresh) - _NAMED_PARTS} more" if len(fresh) > _NAMED_PARTS else ""
    parts = f"These start fresh: {', '.join(fresh[:_NAMED_PARTS])}{more}"
    log.info("Starting from %s. %s.", path, parts if fresh else "It gives every weight")
    return donor


def without_trained_on(dataset: Dataset, path: Path, donor: Model) -> Dataset:
    """Takes the images that the checkpoint was trained on out of val, unless that is all of it."""
    provenance, val = donor.signature.provenance, dataset.split("val")
    unseen = val[~provenance.covers(dataset.digests[val])] if provenance else val
    if len(unseen) == len(val) or not dataset.class_counts(unseen).any():
        count_trained_on(path, donor.signature, dataset, "val")
        return dataset
    message = "%s was trained on %d of the %d val images, so those are not scored."
    log.warning(message, path, len(val) - len(unseen), len(val))
    return replace(dataset, splits={**dataset.splits, "val": unseen})
