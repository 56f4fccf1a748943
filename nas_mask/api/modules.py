"""The `nn.Module` and the `LightningModule`, for use in your own code."""

from pathlib import Path

from nas_mask.api.arguments import Options, PathLike, data_source
from nas_mask.api.warm_start import check_init, without_trained_on
from nas_mask.base.files import file_digest
from nas_mask.data.shape import Size
from nas_mask.data.splits import final_split
from nas_mask.data.visibility import check_visible
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.models.network import Network
from nas_mask.models.presets import load_architecture, preset_name
from nas_mask.training.module import DetectorModule
from nas_mask.training.paper_recipes import load_recipe
from nas_mask.training.recipe import Recipe
from nas_mask.training.spec import TrainSpec


def build_network(
    architecture: PathLike | Architecture, *, classes: int = 3, size: Size | None = None
) -> Network:
    """An untrained `nn.Module`, with its pretrained backbone if the architecture names one.

    Args:
        architecture: A preset's name, a YAML file or an `Architecture`.
        classes: The number of classes.
        size: The input, such as 320 or "448x256", in place of the architecture's.

    Example:
        >>> maps = api.build_network("nano", classes=2)(torch.zeros(1, 3, 448, 448))
    """
    count = Options.of(classes=classes).classes
    return Network(load_architecture(architecture, size), count, fetch_weights=True)


def load_network(checkpoint: PathLike) -> Network:
    """A checkpoint's `nn.Module`, on the CPU and in eval mode.

    Args:
        checkpoint: A `model.ckpt` file.

    Example:
        >>> api.load_network("runs/nano/model.ckpt").backbone
    """
    return Model.load(Path(checkpoint)).network


def lightning_module(
    architecture: PathLike | Architecture,
    data: PathLike,
    *,
    epochs: float | None = None,
    steps: int | None = None,
    size: Size | None = None,
    seed: int = 0,
    recipe: PathLike | Recipe = "default",
    init: PathLike | None = None,
    labels: str | None = None,
) -> DetectorModule:
    """The `LightningModule` that `train` would fit, for a `Trainer` of your own.

    Args:
        architecture, data, epochs, steps, size, seed, recipe, init, labels: As for `train`.

    Example:
        >>> module = api.lightning_module("nano", "demo", steps=300)
        >>> Trainer(max_epochs=1, val_check_interval=100).fit(module)
        >>> module.save("model.ckpt")
    """
    Options.of(epochs=epochs, steps=steps, seed=seed)
    design, source = load_architecture(architecture, size), data_source(data, labels)
    settings, dataset, donor = (
        load_recipe(recipe, preset_name(architecture)),
        source.prepare(),
        None,
    )
    if init:
        donor = check_init(Path(init), design, dataset)
        dataset = without_trained_on(dataset, Path(init), donor)
    check_visible(dataset, "train", design.size)
    steps = steps or settings.steps_for(len(dataset.split("train")), epochs)
    spec = TrainSpec.of(
        design, settings, seed=seed, steps=steps, init=file_digest(init) if init else None
    )
    return DetectorModule(spec, dataset, "val", final_split(dataset), donor, source.settings)
