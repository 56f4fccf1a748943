"""Optimisers whose learning rates live on the device, so that a CUDA graph can hold a step."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nas_mask.models.network import Network
from nas_mask.training.hardware import fast_precision
from nas_mask.training.recipe import OPTIMIZERS, Recipe

_HOLD_SHARE = 0.5
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 3  # more would amplify bfloat16's rounding, and gain nothing measurable
_BETA2 = 0.99
_TUNED_HEAD_WIDTH = 48


def orthogonalise(matrices: list[Tensor]) -> list[Tensor]:
    """Pushes singular values towards 1, for matrices with one number of rows.

    The Newton-Schulz iteration runs on the small Gram matrices, all in one batch, and touches each
    wide kernel only twice.
    """
    gram = torch.stack([matrix @ matrix.T for matrix in matrices])
    scale = torch.linalg.matrix_norm(gram, keepdim=True) + 1e-20
    gram = gram / scale
    identity = torch.eye(gram.shape[1], device=gram.device, dtype=gram.dtype)
    a, b, c = _NEWTON_SCHULZ
    product = None
    for remaining in reversed(range(_ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        product = factor * scale.rsqrt() if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    assert product is not None
    return [left @ matrix for left, matrix in zip(product, matrices, strict=True)]


def _as_matrix(kernel: Tensor) -> Tensor:
    """A view of a kernel, in its order in memory, with no more rows than columns."""
    stored = kernel if kernel.is_contiguous() else kernel.permute(0, 2, 3, 1)
    matrix = stored.view(len(kernel), -1)
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum (Jordan et al. 2024). torch's own refuses convolution kernels."""

    def __init__(
        self, groups: list[dict[str, Any]], momentum: float, precision: torch.dtype
    ) -> None:
        super().__init__(groups, {"momentum": momentum})
        self._precision = precision

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        updates: dict[int, list[tuple[Tensor, Tensor, Tensor]]] = defaultdict(list)
        for group in self.param_groups:
            kernels, momentum = group["params"], group["momentum"]
            for kernel in kernels:
                if not self.state[kernel]:
                    self.state[kernel]["velocity"] = torch.zeros_like(kernel)
            velocities = [self.state[kernel]["velocity"] for kernel in kernels]
            gradients = [kernel.grad for kernel in kernels]
            torch._foreach_lerp_(velocities, gradients, 1 - momentum)
            torch._foreach_lerp_(gradients, velocities, momentum)
            torch._foreach_mul_(kernels, 1 - group["lr"] * group["weight_decay"])
            for kernel in kernels:
                matrix = _as_matrix(kernel)
                updates[len(matrix)].append((matrix, _as_matrix(kernel.grad), group["lr"]))
        for members in updates.values():
            directions = orthogonalise([gradient.to(self._precision) for _, gradient, _ in members])
            for (matrix, _, rate), direction in zip(members, directions, strict=True):
                # This scale gives the update the size that AdamW's would have.
                matrix.addcmul_(direction, rate, value=-0.2 * math.sqrt(matrix.shape[1]))


def rate_factor(recipe: Recipe, progress: float) -> float:
    """The learning rate as a share of its peak, when `progress` of training is done."""
    decay = {
        "hold": min(1, (1 - progress) / (1 - _HOLD_SHARE)),
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
        "steps": 0.1 ** ((progress >= 0.8) + (progress >= 0.9)),
    }[recipe.schedule]
    warmed = min(1, progress / recipe.warmup) if recipe.warmup else 1
    return max(0.01, decay * warmed)


class Optimizers:
    """A recipe's optimisers over a network's parameters, under one schedule."""

    def __init__(
        self, network: Network, recipe: Recipe, may_freeze: bool, beside: nn.Module | None = None
    ) -> None:
        """`beside` holds layers that exist in training alone."""
        self._recipe = recipe
        self.freeze_until = recipe.freeze_until if may_freeze else 0
        default_decay = OPTIMIZERS[recipe.optimizer][1]
        decay = default_decay if recipe.weight_decay is None else recipe.weight_decay
        device = next(network.parameters()).device
        members = defaultdict(list)
        kept = recipe.backbone_lr if network.architecture.pretrained else 1
        for name, parameter in [
            *network.named_parameters(),
            *(beside or nn.Module()).named_parameters(),
        ]:
            if not parameter.requires_grad:
                continue
            in_backbone = name.startswith("backbone.")
            freezes = bool(self.freeze_until) and in_backbone
            for_muon = recipe.optimizer == "muon" and _suits_muon(name, parameter)
            rate = (freezes, _rate_share(name, parameter, recipe) * (kept if in_backbone else 1))
            members[for_muon, rate, parameter.ndim > 1].append(parameter)
        self._rates = {rate: torch.zeros((), device=device) for _, rate, _ in members}
        groups: dict[bool, list[dict[str, Any]]] = defaultdict(list)
        for (for_muon, rate, decays), parameters in members.items():
            group = {"params": parameters, "lr": self._rates[rate], "weight_decay": decay * decays}
            groups[for_muon].append(group)
        self.optimizers = [_plain_optimizer(recipe, groups[False], device)]
        if groups[True]:
            self.optimizers.append(Muon(groups[True], recipe.momentum, fast_precision(device)))
        for optimizer in self.optimizers:  # loading a state would put in copies of the rates
            keep_groups = partial(_set_groups, optimizer.param_groups)
            optimizer.register_load_state_dict_post_hook(keep_groups)

    def set_progress(self, progress: float) -> None:
        rate = self._recipe.rate * rate_factor(self._recipe, progress)
        frozen = progress < self.freeze_until
        if self.freeze_until and not frozen:
            rate *= self._recipe.unfrozen_lr
        for (freezes, share), tensor in self._rates.items():
            tensor.fill_(0 if frozen and freezes else rate * share)

    def step(self) -> None:
        for optimizer in self.optimizers:
            optimizer.step()

    def state_dict(self) -> list[dict[int, Any]]:
        return [optimizer.state_dict()["state"] for optimizer in self.optimizers]

    def load_state_dict(self, states: list[dict[int, Any]]) -> None:
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def _set_groups(groups: list[dict[str, Any]], optimizer: torch.optim.Optimizer) -> None:
    optimizer.param_groups = groups


def _rate_share(name: str, parameter: nn.Parameter, recipe: Recipe) -> float:
    """Adam moves every weight alike, so a wide prediction layer would throw its boxes about."""
    if recipe.optimizer in ("muon", "adamw") and name.endswith(".prediction.weight"):
        return min(1, _TUNED_HEAD_WIDTH / parameter.shape[1])
    return 1


def _suits_muon(name: str, parameter: nn.Parameter) -> bool:
    is_dense_kernel = parameter.ndim == 4 and min(parameter.shape[:2]) >= 3
    return is_dense_kernel and ".prediction." not in name


def _plain_optimizer(
    recipe: Recipe, groups: list[dict[str, Any]], device: torch.device
) -> torch.optim.Optimizer:
    if recipe.optimizer == "sgd":
        momentum = recipe.momentum
        return torch.optim.SGD(groups, momentum=momentum, nesterov=momentum > 0, fused=True)
    kind = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
    return kind(
        groups, betas=(recipe.momentum, _BETA2), fused=True, capturable=device.type == "cuda"
    )
