"""What the commands of train_commands.py print."""

from typing import Any

from nas_mask.cli.tables.common import Parts, table
from nas_mask.cli.tables.deploy import accuracy


def info(result: Any) -> Parts:
    rows = [[part.name, part.layers, part.params, part.macs / 1e6] for part in result.parts]
    yield table(["part", "layers", "params", "MMACs"], rows, text_columns=2)
    yield (
        f"{result.params:,} parameters and {result.macs / 1e9:.3f} GMACs, "
        f"for {result.classes} classes at input {result.size}"
    )


def trained(result: Any) -> Parts:
    yield from accuracy(result)
    yield f"{result.checkpoint}: trained for {result.seconds:.0f} s on {result.hardware}."
