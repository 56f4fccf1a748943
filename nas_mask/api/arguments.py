"""Arguments that several commands share."""

import math
import time
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from nas_mask.base.errors import UserError
from nas_mask.base.values import Seconds, Seed, Share, Value, one_of
from nas_mask.data.source import DataSource
from nas_mask.deploy.timing import target_name
from nas_mask.search.experiment import read_request

PathLike = str | Path
Duration = str | float


class Options(Value):
    """Validates whichever of these a command takes."""

    time: Seconds | None = None
    epochs: PositiveFloat | None = None
    steps: PositiveInt | None = None
    seed: Seed = 0
    seeds: PositiveInt = 1
    workers: PositiveInt | None = None
    devices: PositiveInt | None = None
    nodes: PositiveInt = 1
    rates: Annotated[int, Field(ge=1, le=5)] = 1
    threshold: Share | None = None
    max_frames: PositiveInt | None = None
    classes: PositiveInt = 1
    max_latency: PositiveFloat | None = None
    device: Annotated[str, one_of("device", ("auto", "cpu", "cuda"))] = "auto"
    target: Annotated[str, BeforeValidator(target_name)] | None = None

    @model_validator(mode="after")
    def _one_length(self) -> "Options":
        if self.epochs and self.steps:
            raise ValueError("give --epochs or --steps, not both")
        return self

    @classmethod
    def of(cls, **given: object) -> "Options":
        return cls.parse(given)

    def require_one_length(self) -> None:
        """For the commands in which --time is a training's length, and not just a limit."""
        if self.time and (self.epochs or self.steps):
            raise UserError("give one of --time, --epochs and --steps")

    def deadline(self, started: float | None) -> float:
        return (started or time.time()) + self.time if self.time else math.inf


def data_source(data: PathLike, labels: str | None = None) -> DataSource:
    """A dataset, or the data of an experiment file with its renames and split settings."""
    return read_request(data, {"labels": labels})[0].data
