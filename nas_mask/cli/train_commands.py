"""Commands about one network: describing and training it."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nas_mask import api
from nas_mask.cli import options as o
from nas_mask.cli.options import app
from nas_mask.cli.running import STARTED, command_on, screen, tables


@app.command()
def info(
    arch: o.Arch,
    classes: o.Classes = 3,
    size: o.Size = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Show a network's layers, parameters and MACs."""
    with screen(json, plugins=plugin) as shown:
        shown.show(api.info(arch, classes=classes, size=size), tables("train").info)


@app.command()
def train(
    arch: o.Arch,
    data: o.Data,
    out: o.Out,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    time: o.Time = None,
    size: o.Size = None,
    seed: int = 0,
    recipe: Annotated[str, Option(help="default, paper, or a YAML file.")] = "default",
    init: Annotated[
        Path | None, Option(help="Start from this checkpoint; its classes may differ.")
    ] = None,
    devices: Annotated[int, Option(help="GPUs, or CPU ranks, on each node.")] = 1,
    nodes: Annotated[int, Option(help="Nodes, each of which runs this same command.")] = 1,
    device: o.Device = "auto",
    labels: o.Labels = None,
    wandb: o.Wandb = None,
    cache_dir: o.CacheDir = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Train one model, as OUT/model.ckpt. The same command resumes."""
    with screen(json, cache_dir, plugin) as shown:
        result = api.train(
            arch, data, out, epochs=epochs, steps=steps, time=time, size=size, seed=seed,
            recipe=recipe, init=init, devices=devices, nodes=nodes, device=device, labels=labels,
            wandb=wandb, watch=shown.watch, started=STARTED,
        )  # fmt: skip
        shown.show(
            result,
            tables("train").trained,
            command_on(
                Path(result.checkpoint), "export", "--out", "shipped", data=data, plugin=plugin
            ),
        )
