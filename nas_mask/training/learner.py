"""One training step, and the state that it changes."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from nas_mask.data.shape import InputShape
from nas_mask.models.backbone import TimmBackbone
from nas_mask.models.checkpoint import Model
from nas_mask.models.network import Network
from nas_mask.training.batches import Batch
from nas_mask.training.depthwise import speed_up_depthwise
from nas_mask.training.distillation import Distillation
from nas_mask.training.hardware import fast_precision, training_format
from nas_mask.training.loss import DetectionLoss
from nas_mask.training.optimizers import Optimizers
from nas_mask.training.recipe import Recipe

_MAX_GRADIENT_NORM = 10.0
# The average reaches back over about this share of the steps so far.
_AVERAGE_SPAN = 0.1
_AVERAGE_EVERY = 4


class Learner:
    def __init__(
        self, model: Model, recipe: Recipe, device: torch.device, may_freeze: bool
    ) -> None:
        self._format = training_format(model.network, device)
        self.network = model.network.to(device).to(memory_format=self._format).train()
        self._fixed = _fix_early_layers(self.network, recipe.frozen_stride)
        self.distillation = Distillation(self.network).to(device) if recipe.teacher else None
        self.optimizers = Optimizers(self.network, recipe, may_freeze, self.distillation)
        self._signature, self._recipe, self._device = model.signature, recipe, device
        self._precision = fast_precision(device)
        self._mixed = self._precision != torch.float32
        self._losses: dict[InputShape, DetectionLoss] = {}
        self.frozen = False
        self._parameters = [
            *self.network.parameters(),
            *(self.distillation or Module()).parameters(),
        ]
        self.averaged = copy.deepcopy(self.network).eval().requires_grad_(False)
        if device.type == "cpu":
            speed_up_depthwise(self.network)
        self._live, self._average = _floats(self.network), _floats(self.averaged)

    def set_progress(self, progress: float) -> None:
        """Sets the rates. A frozen backbone keeps its batch norms' statistics too."""
        self.optimizers.set_progress(progress)
        if (frozen := progress < self.optimizers.freeze_until) != self.frozen:
            self.frozen = frozen
            for module in self.network.backbone.modules():
                if isinstance(module, torch.nn.BatchNorm2d) and module not in self._fixed:
                    module.train(not frozen)

    def step(self, batch: Batch, backward: Callable[[Tensor], None] = Tensor.backward) -> Tensor:
        """Everything here runs on the device, so that it can be captured as a CUDA graph."""
        if batch.canvas not in self._losses:
            loss = DetectionLoss(self._signature, self._recipe, batch.canvas)
            self._losses[batch.canvas] = loss.to(self._device)
        images = batch.images(self._recipe, self._precision).contiguous(memory_format=self._format)
        with torch.autocast(self._device.type, torch.bfloat16, self._mixed, cache_enabled=False):
            maps, distilled = self._forward(images, batch)
        losses = self._losses[batch.canvas](maps, batch.targets, batch.labelled)
        backward(losses.sum() + distilled)
        if self._recipe.optimizer != "muon":
            torch.nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        self.optimizers.step()
        for parameter in self._parameters:
            parameter.grad = None
        return losses.detach()

    def _forward(self, images: Tensor, batch: Batch) -> tuple[list[Tensor], Tensor | int]:
        """The prediction maps, and the loss of distillation."""
        if self.distillation is None:
            return self.network(images), 0
        taps: list[Tensor] = []
        with self.network.backbone.register_forward_hook(lambda _, __, own: taps.extend(own)):
            maps = self.network(images)
        return maps, self.distillation(taps, batch)

    @torch.no_grad()
    def update_average(self, steps_done: int, last: bool = False) -> None:
        if steps_done % _AVERAGE_EVERY == 0 or last:
            span = _AVERAGE_SPAN * steps_done / _AVERAGE_EVERY if self._recipe.average else 0
            torch._foreach_lerp_(self._average, self._live, 1 / (1 + span))

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        parts = {"network": self.network, "averaged": self.averaged, "optimizers": self.optimizers}
        return parts | ({"distillation": self.distillation} if self.distillation else {})


def _fix_early_layers(network: Network, stride: int) -> set[Module]:
    """A pretrained backbone's first layers suit any images, and are the dearest to train."""
    if not (network.architecture.pretrained and isinstance(network.backbone, TimmBackbone)):
        return set()
    return {own.eval().requires_grad_(False) for own in network.backbone.early_layers(stride)}


def _floats(network: Network) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
