"""The settings that say what training batches look like."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from nas_mask.base.values import Share, Value


class Augmentation(Value):
    batch: Annotated[PositiveInt, Field(le=1024)] = 16
    crops: bool = True  # train on crops around objects, at the scale of the whole image
    crop_size: Annotated[int, Field(ge=64, multiple_of=32)] | None = None  # default: from the data
    crops_until: Share = 1.0
    background: Share = 0.15  # share of crops that are placed at random
    rare_classes: Share = 0.5  # a class is drawn in proportion to count ** (1 - this)
    mosaic: Share = 1.0
    mosaic_tiles: Annotated[Literal[4, 6], BeforeValidator(int)] = 4
    mosaic_until: Share = 1.0
    cutmix: Share = 0.0
    mixup: Share = 0.0
    flip: Share = 0.5
    zoom: Annotated[float, Field(ge=1, le=4)] = 1.5  # between 1 / zoom and zoom
    stretch: Annotated[float, Field(ge=1, le=2)] = 1.1
    shift: Share = 0.1  # of whole images; crops are always shifted
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    colour: Annotated[float, Field(ge=0, le=2)] = 1.0
    blur: Share = 0.0
