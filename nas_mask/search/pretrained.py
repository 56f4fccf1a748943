"""Fetches a space's pretrained backbones, or does without those that cannot be had."""

from collections.abc import Collection

from nas_mask.base.errors import SurroundingsError
from nas_mask.base.progress import log
from nas_mask.models.architecture import Architecture
from nas_mask.models.backbone import TimmBackbone
from nas_mask.models.hub import cached_weights
from nas_mask.search.space import Space


def fetch_backbones(space: Space) -> None:
    """Into the hub's cache now, since compute nodes may have no internet."""
    for name in space.pretrained_backbones():
        _fetch(name)


def without_missing_backbones(space: Space) -> tuple[Space, list[str]]:
    """Also gives the names that it lost. A space that cannot do without one is refused."""
    missing = []
    for name in space.pretrained_backbones():
        try:
            _fetch(name)
        except SurroundingsError:
            space = _without(space, name)
            if not all(space.axes.values()) or name in space.pretrained_backbones():
                raise
            missing.append(name)
    return space, missing


def warn_of_missing(names: Collection[str]) -> None:
    if names:
        log.warning(
            "This run goes without %s, whose pretrained weights could not be downloaded. That "
            "costs accuracy on hard data. To use them, start a new run where huggingface.co can "
            "be reached, or copy the Hugging Face cache (HF_HOME) from such a machine.",
            " and ".join(names),
        )


def _fetch(name: str) -> None:
    if not cached_weights(name):
        TimmBackbone(Architecture(timm=name, pretrained=True), fetch_weights=True)


def _without(space: Space, name: str) -> Space:
    axes = {
        axis: {label: fields for label, fields in options.items() if fields.get("timm") != name}
        for axis, options in space.axes.items()
    }
    start = {
        key: point
        for key, point in space.start.items()
        if all(label in axes[axis] for axis, label in space.complete(point).items())
    }
    return space.replace(axes=axes, start=start)
