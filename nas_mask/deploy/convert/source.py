"""What a backend exports from."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import onnx

from nas_mask.data.dataset import Dataset
from nas_mask.data.images import load_image
from nas_mask.data.letterbox import fit, to_input
from nas_mask.deploy.card import describe
from nas_mask.deploy.convert.onnx_graphs import exportable, quick_graph, shipped_graph, simplified
from nas_mask.deploy.convert.quantisation import Activations, observe_activations, quantised
from nas_mask.models.checkpoint import Model, make_signature
from nas_mask.models.network import Network
from nas_mask.models.signature import Signature

_CALIBRATION_IMAGES = 128


@dataclass
class ExportSource:
    """A model in the forms that converters start from. Each form is made once."""

    model: Model
    dataset: Dataset | None = None  # whose training images calibrate INT8
    quick: bool = False  # the files will not be shipped, so the fast exporter will do

    @classmethod
    def for_timing(cls, network: Network, dataset: Dataset | None = None) -> Self:
        model = Model(network, make_signature(network.architecture, ()), {})
        return cls(model, dataset, quick=True)

    @cached_property
    def network(self) -> Network:
        """A torch module on the CPU, ready for inference, from [1, 3, height, width] to maps."""
        return exportable(self.model.network)

    @property
    def signature(self) -> Signature:
        return self.model.signature

    @property
    def description(self) -> dict[str, Any]:
        return describe(self.signature)

    def onnx(self) -> "onnx.ModelProto":
        """The float32 graph, as a copy that may be changed."""
        return copy.deepcopy(self._graph)

    def plain_onnx(self) -> Any:
        """The same with its constants folded, and with every tensor's shape."""
        return copy.deepcopy(self._plain)

    def quantised_onnx(self) -> Any:
        return quantised(self.plain_onnx(), self.activations)

    def calibration(self) -> Iterator[np.ndarray]:
        """Inputs of [3, height, width]: training images, or noise if there is no dataset."""
        random, tiling = np.random.default_rng(0), self.signature.tiling
        if self.dataset is None:
            yield random.standard_normal(tiling.shape.chw, np.float32)
            return
        # `fit` leaves out the images that a search scores its trials on.
        split = "fit" if "fit" in self.dataset.splits else "train"
        for image in random.permutation(self.dataset.split(split))[:_CALIBRATION_IMAGES]:
            fitted = fit(load_image(self.dataset.path(image)), tiling.size)
            # Most tiles show no object, and would leave out the range of an object's scores.
            boxes = self.dataset.truth(image).boxes * fitted.shape[1] / self.dataset.sizes[image, 0]
            yield to_input(list(tiling.cut(fitted))[tiling.fullest(boxes)], tiling.shape)

    @cached_property
    def activations(self) -> Activations:
        """Of each tensor of `plain_onnx`, over the calibration inputs."""
        return observe_activations(self.plain_onnx(), self.calibration())

    @cached_property
    def _graph(self) -> Any:
        if self.quick:
            return onnx.load_from_string(quick_graph(self.model.network))
        return shipped_graph(self.model.network)

    @cached_property
    def _plain(self) -> Any:
        return simplified(self._graph)
