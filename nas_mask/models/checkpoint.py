"""A trained model as one file that loads without running code."""

import io
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from nas_mask.base.errors import UserError
from nas_mask.base.files import write_bytes
from nas_mask.base.formats import upgrade, version_of
from nas_mask.data.anchors import STOCK_ANCHORS, fit_anchors
from nas_mask.data.dataset import Dataset
from nas_mask.models.architecture import Architecture
from nas_mask.models.decoding import HEADS, PRIOR_CELLS
from nas_mask.models.detections import detection_cap
from nas_mask.models.network import Network
from nas_mask.models.signature import Signature


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({"format": version_of("checkpoint"), **content}, buffer)
    write_bytes(path, buffer.getbuffer())


def load_tensors(path: Path, key: str) -> dict[str, Any]:
    """Loads a file of `save_tensors` that holds `key`."""
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, ValueError, pickle.PickleError):
        raise UserError(f"{path}: is cut short, damaged, or not a nas-mask checkpoint") from None
    if not isinstance(content, dict) or key not in content or "format" not in content:
        raise UserError(f"{path}: is not a nas-mask model checkpoint")
    return upgrade("checkpoint", content, path)


def make_signature(
    architecture: Architecture, classes: tuple[str, ...], shapes: np.ndarray | None = None
) -> Signature:
    """With anchors fitted to the box `shapes`, if the head has anchors and there are shapes."""
    head = HEADS[architecture.head]
    sides = np.repeat(architecture.strides, head.priors_per_cell) * PRIOR_CELLS
    priors = np.stack([sides, sides], axis=1)
    if architecture.anchors == "stock":
        priors = np.array(STOCK_ANCHORS[len(priors)]) * max(architecture.size) / 416
    elif head.anchored and shapes is not None:
        priors = fit_anchors(shapes, len(priors), architecture.anchors)
    return Signature(
        classes=classes,
        size=architecture.size,
        tile=architecture.tiling.tile,
        head=architecture.head,
        strides=architecture.strides,
        priors=np.maximum(priors.astype(float), 0.01).round(2).tolist(),
    )


class Adoption(NamedTuple):
    share: float  # of the weights that were copied, apart from the prediction layers
    fresh: tuple[str, ...]  # what keeps its random start, in words


@dataclass
class Model:
    network: Network
    signature: Signature
    origin: dict[str, Any]  # how it was trained, in JSON types

    @classmethod
    def untrained(cls, architecture: Architecture, classes: tuple[str, ...]) -> Self:
        network = Network(architecture, len(classes)).eval()
        return cls(network, make_signature(architecture, classes), {})

    @classmethod
    def for_data(
        cls,
        architecture: Architecture,
        dataset: Dataset,
        images: np.ndarray,
        init: "Model | None" = None,
    ) -> Self:
        """Ready to train: anchors fitted, and the weights of `init` or the pretrained ones."""
        shapes = dataset.box_shapes(images, architecture.size)
        given = init and (init.network.architecture.timm, init.network.architecture.timm_blocks)
        fetch = given != (architecture.timm, architecture.timm_blocks)
        network = Network(architecture, len(dataset.classes), fetch_weights=fetch)
        signature = make_signature(architecture, dataset.classes, shapes)
        signature = signature.replace(max_detections=detection_cap(dataset), voting=True)
        model = cls(network, signature, {})
        if init:
            model.adopt(init)
        return model

    def save(self, path: Path) -> None:
        weights = {name: t.cpu().contiguous() for name, t in self.network.state_dict().items()}
        content = {
            "architecture": self.network.architecture.to_json(),
            "signature": self.signature.to_json(),
            "origin": self.origin,
            "weights": weights,
        }
        save_tensors(path, content)

    @classmethod
    def load(cls, path: Path) -> Self:
        content = load_tensors(path, "weights")
        signature = Signature.parse(content["signature"], path)
        network = Network(Architecture.parse(content["architecture"], path), len(signature.classes))
        try:
            network.load_state_dict(content["weights"])
        except RuntimeError as error:
            raise UserError(f"{path}: its weights do not fit its architecture") from error
        return cls(network.eval(), signature, content["origin"])

    def adopt(self, donor: "Model") -> Adoption:
        """Copies every tensor that fits, matching classes by name."""
        own, given = self.network.state_dict(), donor.network.state_dict()
        head = HEADS[self.signature.head]
        shared = [name for name in self.signature.classes if name in donor.signature.classes]

        def rows(signature: Signature) -> list[int]:
            classes = [head.first_class + signature.classes.index(name) for name in shared]
            return [*range(head.first_class), *classes]

        copied, fresh = 0, []
        for name, target in own.items():
            source, predicts = given.get(name), ".prediction." in name
            if source is not None and not predicts and target.shape == source.shape:
                copied += target.copy_(source).numel()
            elif (
                source is not None
                and predicts
                and donor.signature.head == self.signature.head
                and target.shape[1:] == source.shape[1:]
            ):
                target, source = (
                    t.unflatten(0, (head.priors_per_cell, -1)) for t in (target, source)
                )
                target[:, rows(self.signature)] = source[:, rows(donor.signature)]
            else:
                fresh.append(
                    "the prediction layers" if predicts else f"parts of the {name.split('.')[0]}"
                )
        new_classes = [f"class '{name}'" for name in self.signature.classes if name not in shared]
        share = copied / sum(tensor.numel() for tensor in own.values())
        return Adoption(share, (*dict.fromkeys(fresh), *new_classes))
