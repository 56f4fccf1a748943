"""How jobs score: on a CPU in ONNX Runtime, which gives torch's float32 results in less time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from nas_mask.data.cache import ImageCache
from nas_mask.data.dataset import Dataset
from nas_mask.deploy.backends.onnx import OnnxRuntime
from nas_mask.deploy.backends.pytorch import TorchRuntime
from nas_mask.deploy.convert.onnx_graphs import quick_graph
from nas_mask.deploy.detector import Detector, network_call
from nas_mask.deploy.pipeline import ordered_map
from nas_mask.models.checkpoint import Model
from nas_mask.models.detections import SCORING_THRESHOLD, Detections, detect
from nas_mask.training.module import DetectorModule
from nas_mask.training.scoring import detect_cached, scoring_batch

# Converting takes a third of a second, and about ten passes of the network.
_FEWEST_PIXELS, _FEWEST_PASSES = 2**23, 32
_TOLERANCE = 1e-3


@dataclass
class Scorer:
    """Detects in cached images. The model's weights must not change while it is in use."""

    model: Model
    dataset: Dataset
    cache: ImageCache
    alive: Callable[[], None] = lambda: None

    def detect(self, images: np.ndarray) -> list[Detections]:
        if not (self._is_worth_converting(len(images)) and (detector := self._converted)):
            return detect_cached(self.model, self.dataset, images, self.cache, alive=self.alive)

        def detect_in(image: int) -> Detections:
            raw, size = detector.raw_of_fitted(self.cache.image(image)), self.dataset.sizes[image]
            return detect(raw, detector.signature, size, SCORING_THRESHOLD)

        # Two at a time: the dearest model ends last, and would leave a core idle.
        at_once, found = min(2, scoring_batch(detector.signature.tiling, "cpu")), []
        for own in ordered_map(detect_in, images, at_once):
            found.append(own)
            self.cache.release()
            self.alive()
        return found

    def _is_worth_converting(self, images: int) -> bool:
        tiling = self.model.signature.tiling
        passes = images * len(tiling.tiles)
        enough = passes >= _FEWEST_PASSES and passes * tiling.shape.area >= _FEWEST_PIXELS
        return enough and next(self.model.network.parameters()).is_cpu

    @cached_property
    def _converted(self) -> Detector | None:
        """None if a plugin's block cannot be converted, or would then compute something else."""
        network, signature = self.model.network, self.model.signature
        try:
            runtime = OnnxRuntime(quick_graph(network), torch.get_num_threads())
            got = network_call(runtime, signature.tiling.shape)()
        except Exception:  # the exporter's errors share no base class
            return None
        wanted = network_call(TorchRuntime(network), signature.tiling.shape)()
        agree = all(
            np.allclose(*pair, _TOLERANCE, _TOLERANCE) for pair in zip(got, wanted, strict=True)
        )
        return Detector(runtime, signature) if agree else None


class JobModule(DetectorModule):
    """Converts its network at most once a step, however many splits it then scores."""

    _scorer: tuple[int, Scorer] | None = None

    def _detect(self, images: np.ndarray) -> list[Detections]:
        if not self._scorer or self._scorer[0] != self.position.step:
            model = Model(self.learner.averaged, self.signature, {})
            scorer = Scorer(model, self.dataset, self._cache, self.heartbeat)
            self._scorer = self.position.step, scorer
        return self._scorer[1].detect(images)
