"""Commands that score, export, time and run a trained model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nas_mask import api
from nas_mask.cli import options as o
from nas_mask.cli.options import app
from nas_mask.cli.running import command_on, screen, tables


@app.command("eval")
def evaluate(
    model: o.Model,
    data: o.Data,
    split: Annotated[str, Option(help="train, val, test or all.")] = "val",
    threshold: Annotated[
        float | None, Option(help="For precision and recall. Default: the model's own.")
    ] = None,
    predictions: Annotated[
        Path | None, Option(help="Write the scored detections to this JSON file.")
    ] = None,
    report: Annotated[
        Path | None, Option(help="Write a page of the model's errors to this .html file.")
    ] = None,
    no_photos: Annotated[
        bool, Option("--no-photos", help="Leave the dataset's photographs out of that page.")
    ] = False,
    labels: o.Labels = None,
    cache_dir: o.CacheDir = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Score a checkpoint, an export, an Ultralytics ONNX file or a JSON file of detections."""
    with screen(json, cache_dir, plugin) as shown:
        result = api.evaluate(
            model, data, split=split, threshold=threshold, predictions=predictions, report=report,
            photos=not no_photos, labels=labels,
        )  # fmt: skip
        shown.show(result, tables("deploy").accuracy)


@app.command()
def export(
    source: Annotated[
        Path, Argument(metavar="RUN|MODEL", help="A search's folder, or a checkpoint.")
    ],
    out: o.Out,
    formats: Annotated[
        str,
        Option(
            "--format",
            help="Between commas: onnx, onnx-batch, onnx-e2e, onnx-int8, ncnn, ncnn-fp16, "
            "ncnn-int8, openvino, openvino-int8, litert, litert-int8, tensorrt.",
        ),
    ] = "onnx",
    trial: Annotated[
        int | None, Option(help="A trial's number. Default: the finalist, or the front's knee.")
    ] = None,
    max_latency: o.MaxLatency = None,
    target: o.Target = None,
    data: Annotated[
        str | None, Option(help="The dataset to verify on. Default: the one it was trained on.")
    ] = None,
    labels: o.Labels = None,
    cache_dir: o.CacheDir = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Export a model, and verify each file in its runtime."""
    with screen(json, cache_dir, plugin) as shown:
        results = api.export(
            source, out, formats=formats, trial=trial, max_latency=max_latency, target=target,
            data=data, labels=labels,
        )  # fmt: skip
        path = next(iter(results.values())).path
        shown.show(
            results,
            tables("deploy").exports,
            command_on(Path(path), "predict", "PHOTO.jpg", "--out", "seen", plugin=plugin),
        )


@app.command()
def bench(
    source: Annotated[str, Argument(metavar="MODEL|ARCH|RUN")],
    target: o.Target = None,
    size: o.Size = None,
    classes: o.Classes = 3,
    data: Annotated[
        str | None, Option(help="Take the images for end-to-end time from this dataset.")
    ] = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Measure latency. For a run, time its candidates here and store that front."""
    with screen(json, plugins=plugin) as shown:
        shown.show(
            api.bench(source, target=target, size=size, classes=classes, data=data),
            tables("deploy").speed,
        )


@app.command()
def predict(
    model: o.Model,
    source: o.Source,
    out: o.Out,
    threshold: o.Threshold = None,
    heatmap: Annotated[bool, Option("--heatmap", help="Also write confidence heat maps.")] = False,
    max_frames: Annotated[int | None, Option(help="Stop after this many images or frames.")] = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Detect in images or video; write drawn copies and JSON."""
    with screen(json, plugins=plugin) as shown:
        result = api.predict(
            model,
            source,
            out,
            threshold=threshold,
            heatmap=heatmap,
            max_frames=max_frames,
            watch=shown.watch,
        )
        counts = f"Images: {result.frames:,}. Detections: {result.detections:,}."
        shown.show(result, lambda r: [f"{counts} They are drawn in {out} and listed in {r.file}."])


@app.command()
def monitor(
    model: o.Model,
    source: o.Source,
    compliant: Annotated[
        str | None, Option(help="The classes that count as properly masked, between commas.")
    ] = None,
    ignore: Annotated[
        str | None, Option(help="Classes that are no faces, such as a mask's own area.")
    ] = None,
    min_share: Annotated[
        float, Option(help="The alarm starts below this share of compliant faces.")
    ] = 0.8,
    window: Annotated[int, Option(help="Frames to smooth over; 1 is the paper's system.")] = 15,
    frozen_after: Annotated[
        float, Option(help="Seconds of one picture after which a camera is frozen; 0 is never.")
    ] = 10,
    threshold: o.Threshold = None,
    max_frames: Annotated[int | None, Option(help="Stop after this many frames.")] = None,
    plugin: o.Plugins = None,
    json: Annotated[
        bool, Option("--json", help="Print one document at the end, not a line per event.")
    ] = False,
) -> None:
    """Watch the share of masked faces; print alarm and gate events as JSON lines."""
    with screen(json, plugins=plugin) as shown:
        result = api.monitor(
            model, source, compliant=compliant or (), ignore=ignore or (), min_share=min_share,
            window=window, frozen_after=frozen_after, threshold=threshold, max_frames=max_frames,
            on_event=None if json else lambda event: print(event.model_dump_json(), flush=True),
        )  # fmt: skip
        shown.show(result, lambda _: [])
