"""Commands that train several models on equal terms."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from nas_mask import api
from nas_mask.cli import options as o
from nas_mask.cli.options import app
from nas_mask.cli.running import STARTED, command_on, screen, tables


@app.command()
def compare(
    run: o.Run,
    trial: o.Trials = None,
    max_latency: o.MaxLatency = None,
    references: Annotated[
        str | None,
        Option(help="Presets, between commas. Default: SMD-YOLO and DB-YOLO, unless --against."),
    ] = None,
    against: Annotated[
        list[Path] | None,
        Option(metavar="MODEL", help="Your own model, ours or Ultralytics' ONNX; may be repeated."),
    ] = None,
    seeds: o.Seeds = 3,
    rates: Annotated[int, Option(help="Learning rates to try for each reference, 1 to 5.")] = 3,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    time: o.Time = None,
    recipe: Annotated[
        str, Option(help="same, or paper for the references' own size and recipe.")
    ] = "same",
    teacher: Annotated[
        bool, Option("--teacher", help="Give winners and references the teacher of finalists.")
    ] = False,
    require: Annotated[
        str | None,
        Option(
            help="Exit 1 unless a winner 'dominates', or is 'not-dominated' by, all references."
        ),
    ] = None,
    target: o.Target = None,
    workers: o.Workers = None,
    data: o.MovedData = None,
    device: o.Device = "auto",
    cache_dir: o.CacheDir = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Retrain winners beside SMD-YOLO and DB-YOLO or your own model, and give verdicts."""
    with screen(json, cache_dir, plugin) as shown:
        result = api.compare(
            run, trial=trial or (), max_latency=max_latency, references=references,
            against=against or (), seeds=seeds, teacher=teacher,
            rates=rates, epochs=epochs, steps=steps, time=time, recipe=recipe, require=require,
            target=target, workers=workers, data=data, device=device, watch=shown.watch,
            started=STARTED,
        )  # fmt: skip
        shown.show(
            result,
            tables("compare").comparison,
            command_on(
                run,
                "export",
                "--out",
                "shipped",
                trial=trial and trial[:1],
                data=data,
                plugin=plugin,
                **{"max-latency": max_latency},
            ),
        )
    if result.passed is False:
        raise Exit(1)


@app.command()
def ablate(
    arch: o.Arch,
    data: o.Data,
    out: Annotated[
        Path | None, Option(help="The folder to write to. Default: runs/ablate-ARCH.")
    ] = None,
    seeds: o.Seeds = 1,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    time: o.Time = None,
    size: o.Size = None,
    target: o.Target = None,
    workers: o.Workers = None,
    device: o.Device = "auto",
    labels: o.Labels = None,
    cache_dir: o.CacheDir = None,
    json: o.Json = False,
) -> None:
    """Repeat the ablation of smd-yolo, cbam-yolo or db-yolo on your data."""
    with screen(json, cache_dir) as shown:
        result = api.ablate(
            arch, data, out, seeds=seeds, epochs=epochs, steps=steps, time=time, size=size,
            target=target, workers=workers, device=device, labels=labels, watch=shown.watch,
            started=STARTED,
        )  # fmt: skip
        shown.show(result, tables("compare").models)
