"""Replays a training step as one CUDA graph. A tiny model is otherwise bound by launches."""

from collections.abc import Callable

import torch
from torch import Tensor

from nas_mask.training.batches import Batch

# Ordinary steps first, so that cuDNN has chosen kernels and the optimisers have their state.
_EAGER_STEPS = 3


class GraphedStep:
    """Captures `step` again whenever the batch's shapes change, or what `mode` returns."""

    def __init__(
        self,
        step: Callable[[Batch], Tensor],
        mode: Callable[[], object] = bool,
        stream: torch.cuda.Stream | None = None,
    ) -> None:
        self._step, self._mode = step, mode
        self._stream = stream or torch.cuda.Stream()
        self._shapes: object = None
        self._repeats = 0

    def __call__(self, batch: Batch) -> Tensor:
        shapes = (batch.canvas, batch.targets.shape, self._mode())
        self._repeats = self._repeats + 1 if shapes == self._shapes else 0
        self._shapes = shapes
        if self._repeats < _EAGER_STEPS:
            return self._run_aside(batch)
        if self._repeats == _EAGER_STEPS:
            self._capture(batch)
        for held, given in zip(self._held[1:], batch[1:], strict=True):
            if held is not given:
                held.copy_(given)
        self._graph.replay()
        return self._losses

    def _run_aside(self, batch: Batch) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            losses = self._step(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return losses

    def _capture(self, batch: Batch) -> None:
        pixels = batch.pixels if batch.pixels.ndim == 1 else batch.pixels.clone()
        self._held = Batch(batch.canvas, pixels, *(tensor.clone() for tensor in batch[2:]))
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=self._stream):
            self._losses = self._step(self._held)
