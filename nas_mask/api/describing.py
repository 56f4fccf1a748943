"""`info`."""

from nas_mask.api.arguments import Options, PathLike
from nas_mask.base.values import Value
from nas_mask.data.shape import Size


class Part(Value):
    name: str
    layers: str
    params: int
    macs: int


class Info(Value):
    params: int
    macs: int
    size: Size
    classes: int
    strides: tuple[int, ...]
    parts: list[Part]
    architecture: dict[str, object]


def info(architecture: PathLike, *, classes: int = 3, size: Size | None = None) -> Info:
    """A network's parts, parameters and multiply-adds.

    Args:
        architecture: A preset's name, or a YAML file.
        classes: The number of classes.
        size: The input, such as 320 or "448x256", in place of the architecture's.

    Example:
        >>> api.info("smd-yolo").params
        3757280
    """
    from nas_mask.metrics.cost import count_params, macs_by_module
    from nas_mask.models.folding import reparameterized
    from nas_mask.models.layout import named_parts
    from nas_mask.models.network import Network
    from nas_mask.models.presets import load_architecture

    design = load_architecture(architecture, size)
    network = reparameterized(Network(design, Options.of(classes=classes).classes))
    macs = macs_by_module(network)
    names = {module: name for name, module in network.named_modules()}
    parts = [
        Part(
            name=name,
            layers=layers,
            params=count_params(module),
            macs=sum(macs.get(names[inner], 0) for inner in module.modules()),
        )
        for name, layers, module in named_parts(network)
    ]
    return Info(
        params=count_params(network),
        macs=sum(macs.values()),
        size=design.size.to_json(),
        classes=classes,
        strides=design.strides,
        parts=[part for part in parts if part.params],
        architecture=design.to_json(),
    )
