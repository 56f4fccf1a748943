"""The identity of a training."""

from functools import cache, cached_property
from typing import Any, Self

from pydantic import PositiveFloat, PositiveInt

from nas_mask.base.values import Value, digest
from nas_mask.data.dataset import DATASET_FILE
from nas_mask.training.recipe import Recipe


class TrainSpec(Value):
    """All that determines a training's weights. It is stored, and versioned, as part of a job.

    The architecture and recipe are held as JSON, so that reading a spec needs no torch. They are
    held whole, so that a default that changes later does not change what a spec means.
    """

    architecture: dict[str, Any]
    recipe: dict[str, Any]
    seed: int = 0
    steps: PositiveInt | None = None
    seconds: PositiveFloat | None = None  # in place of steps
    converges: bool = False  # with `seconds`: it ends sooner if its loss levels off
    ranks: PositiveInt = 1
    dataset: str = DATASET_FILE  # the run's index of the images and boxes, which never changes
    train_on: str = "train"
    init: str | None = None  # the digest of the checkpoint that it starts from

    @classmethod
    def of(cls, architecture: Value, recipe: Recipe, **more: Any) -> Self:
        return cls(architecture=architecture.to_json(), recipe=recipe.to_json(), **more)

    @cached_property
    def key(self) -> str:
        """The same for equal trainings. Defaults are left out, so a new field changes no key."""
        defaults = _defaults()
        own = self.model_dump(mode="json", exclude_defaults=True)
        for part, usual in defaults.items():
            own[part] = {k: v for k, v in own[part].items() if k not in usual or v != usual[k]}
        return digest(own)

    def __hash__(self) -> int:
        return hash(self.key)

    def spelled_out(self) -> dict[str, Any]:
        """As JSON, with the fields that are newer than it filled in."""
        own = self.to_json()
        return own | {part: usual | own[part] for part, usual in _defaults().items()}


@cache
def _defaults() -> dict[str, dict[str, Any]]:
    from nas_mask.models.architecture import Architecture

    # Not validated, which would spell some defaults out.
    return {"architecture": Architecture.model_construct().to_json(), "recipe": Recipe().to_json()}
