"""`data` and `info`."""

from pathlib import Path

from nas_mask.api.arguments import Options, PathLike, data_source
from nas_mask.base.errors import UserError
from nas_mask.base.values import Value
from nas_mask.data.summary import DataSummary, summarise


class Part(Value):
    name: str
    layers: str
    params: int
    macs: int


class Info(Value):
    params: int
    macs: int
    size: int
    classes: int
    strides: tuple[int, ...]
    parts: list[Part]
    architecture: dict[str, object]


def data(
    data: PathLike, *, size: int = 320, labels: str | None = None, sheet: PathLike | None = None
) -> DataSummary:
    """What was read and what is wrong with it. `sheet` is where to write a contact sheet."""
    if size < 64 or size % 32:
        raise UserError(f"size: must be a multiple of 32 from 64 up, not {size}")
    source = data_source(data, labels)
    summary = summarise(source, dataset := source.read(), size)
    if sheet:
        if Path(sheet).resolve().is_relative_to(dataset.root.resolve()):
            raise UserError(f"{sheet}: lies inside the dataset; write the sheet somewhere else")
        from nas_mask.data.sheet import write_sheet

        write_sheet(dataset, size, Path(sheet))
    return summary.model_copy(update={"sheet": str(sheet) if sheet else None})


def info(architecture: PathLike, *, classes: int = 3, size: int | None = None) -> Info:
    """A network's parts, parameters and multiply-adds."""
    from nas_mask.metrics.cost import count_params, macs_by_module
    from nas_mask.models.layout import named_parts
    from nas_mask.models.network import Network
    from nas_mask.models.presets import load_architecture

    design = load_architecture(architecture, size)
    network = Network(design, Options.of(classes=classes).classes)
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
        size=design.size,
        classes=classes,
        strides=design.strides,
        parts=[part for part in parts if part.params],
        architecture=design.to_json(),
    )
