"""`data`."""

from pathlib import Path

from nas_mask.api.arguments import PathLike, data_source
from nas_mask.base.errors import UserError
from nas_mask.base.outputs import OutputFile
from nas_mask.data.shape import InputShape, Size
from nas_mask.data.summary import DataSummary, summarise


def data(
    data: PathLike, *, size: Size = 320, labels: str | None = None, sheet: PathLike | None = None
) -> DataSummary:
    """Reads a dataset, and gives its counts, problems, box sizes and anchors.

    Args:
        data: A dataset's folder, zip or label file, or an experiment file.
        size: The network's input, at which boxes are measured.
        labels: The label format to read, where a folder holds several.
        sheet: A .jpg or .png file to write a contact sheet to.

    Example:
        >>> api.data("demo").splits["train"].images
    """
    shape = InputShape.parse(size)
    source = data_source(data, labels)
    dataset = source.read()
    if sheet and any(
        Path(sheet).resolve().is_relative_to(Path(folder).resolve())
        for folder in dataset.folders or [dataset.root]
    ):
        raise UserError(f"{sheet}: lies inside the dataset; write the sheet somewhere else")
    output = OutputFile(sheet, "sheet") if sheet else None
    summary = summarise(source, dataset, shape)
    if output:
        from nas_mask.data.sheet import write_sheet

        with output.writing() as path:
            write_sheet(dataset, shape, path)
    return summary.model_copy(update={"sheet": str(sheet) if sheet else None})
