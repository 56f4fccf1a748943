"""How a network is trained, as a frozen value."""

import math
from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat

from nas_mask.base.values import Share, one_of
from nas_mask.data.augmentation import Augmentation
from nas_mask.models.hub import timm_name

BOX_LOSSES = ("ciou", "diou", "eiou", "giou")
# The learning rate and weight decay that suit each optimiser.
OPTIMIZERS = {
    "muon": (0.015, 0.08),
    "adamw": (0.004, 0.05),
    "adam": (0.002, 0.0),
    "sgd": (0.02, 5e-4),
}
SCHEDULES = ("hold", "linear", "cosine", "steps")


_LEAST_STEPS, _LEAST_EPOCHS = 4000, 30


class Recipe(Augmentation):
    """docs/training.md describes each field."""

    optimizer: Annotated[str, one_of("optimiser", OPTIMIZERS)] = "muon"
    lr: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    schedule: Annotated[str, one_of("schedule", SCHEDULES)] = "hold"
    warmup: Share = 0.03
    backbone_lr: Annotated[float, Field(gt=0, le=1)] = 0.05  # factor, for a pretrained backbone
    frozen_stride: Annotated[int, Field(ge=0, le=32)] = 4  # its layers up to here never train
    freeze_until: Share = 0.0  # the backbone stays as loaded for this share of training
    unfrozen_lr: Annotated[float, Field(gt=0, le=1)] = 1.0  # factor on the rate after that
    average: bool = True
    box_loss: Annotated[str, one_of("box loss", BOX_LOSSES)] = "diou"
    l1_loss: Annotated[float, Field(ge=0, le=10)] = 0.5  # weight of an L1 term on the box
    score_loss: Annotated[str, one_of("score loss", ("bce", "focal"))] = "bce"
    label_smoothing: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    teacher: Annotated[str, AfterValidator(timm_name)] | None = None

    @property
    def rate(self) -> float:
        return self.lr or OPTIMIZERS[self.optimizer][0]

    def steps_for(self, images: int, epochs: float | None = None, ranks: int = 1) -> int:
        """The steps in `epochs`, or in a full training if no number is given."""
        steps = math.ceil((epochs or _LEAST_EPOCHS) * images / (self.batch * ranks))
        return steps if epochs else max(_LEAST_STEPS, steps)
