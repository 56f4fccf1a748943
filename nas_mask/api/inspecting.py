"""`data`."""

from pathlib import Path

from nas_mask.api.arguments import PathLike, data_source
from nas_mask.base.errors import UserError
from nas_mask.data.shape import InputShape, Size
from nas_mask.data.summary import DataSummary, summarise


def data(
    data: PathLike, *, size: Size = 320, labels: str | None = None, sheet: PathLike | None = None
) -> DataSummary:
    """What was read and what is wrong with it. `sheet` is where to write a contact sheet."""
    shape = InputShape.parse(size)
    source = data_source(data, labels)
    summary = summarise(source, dataset := source.read(), shape)
    if sheet:
        if Path(sheet).resolve().is_relative_to(dataset.root.resolve()):
            raise UserError(f"{sheet}: lies inside the dataset; write the sheet somewhere else")
        from nas_mask.data.sheet import write_sheet

        write_sheet(dataset, shape, Path(sheet))
    return summary.model_copy(update={"sheet": str(sheet) if sheet else None})
