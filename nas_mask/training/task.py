"""Everything that one training is given."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nas_mask.data.dataset import Dataset
from nas_mask.models.checkpoint import Model
from nas_mask.training.recipe import Recipe

STATE_FILE = "state.ckpt"


class DivergedError(Exception):
    """The loss stopped being a number."""


@dataclass(frozen=True)
class Placement:
    """Where a training runs. Several ranks are separate processes, each with this same value."""

    device: str = "cpu"
    devices: int = 1  # on each node
    nodes: int = 1
    neighbours: int = 1  # trainings that share the GPU
    graphs: bool = True

    @property
    def ranks(self) -> int:
        return self.devices * self.nodes


@dataclass(frozen=True)
class Task:
    model: Model
    recipe: Recipe
    dataset: Dataset
    images: np.ndarray
    scored: np.ndarray
    seed: int
    steps: int | None
    seconds: float | None
    folder: Path  # for state.ckpt and metrics.csv
    may_freeze: bool = False
    placement: Placement = Placement()
    started: float = field(default_factory=time.time)
    score_midway: bool = False
    stop_at: int | None = None  # a step at which to save and score, with the schedule unfinished
    earlier_state: Path | None = None  # to go on from, until the folder has its own
    report: Callable[[dict[str, float]], None] = lambda metrics: None
