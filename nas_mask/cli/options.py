"""The app, and the arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Finds the best small object detector for your data and device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Data = Annotated[
    str,
    Argument(
        metavar="DATA", help="A dataset's folder, zip or label file, an experiment file, or 'demo'."
    ),
]
Arch = Annotated[
    str,
    Argument(metavar="ARCH", help="A preset, such as nano or smd-yolo, or an architecture YAML."),
]
Model = Annotated[
    Path, Argument(metavar="MODEL", help="A checkpoint, an export, or an Ultralytics ONNX file.")
]
Run = Annotated[Path, Argument(metavar="RUN", help="A search's folder.")]
Source = Annotated[
    str, Argument(metavar="SOURCE", help="An image, a folder, a video, or a camera's number.")
]

Out = Annotated[Path, Option(help="The folder to write to.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
Time = Annotated[str | None, Option(help="A limit on the whole command, such as 90s, 30m or 2h.")]
Epochs = Annotated[float | None, Option(help="The length of a training, in passes over the data.")]
Steps = Annotated[int | None, Option(help="The length of a training, in optimiser steps.")]
Size = Annotated[
    str | None, Option(help="The input, as 320 or as width by height, 448x256; multiples of 32.")
]
Classes = Annotated[int, Option(help="The number of classes.")]
Seeds = Annotated[int, Option(help="Trainings of each model.")]
Labels = Annotated[
    str | None,
    Option(help="The label format, such as voc, yolo or coco, if the folder holds several."),
]
Device = Annotated[str, Option(help="Train on auto, cpu or cuda.")]
Workers = Annotated[
    int | None, Option(help="Trainings at a time on this machine. Default: as many as fit.")
]
Target = Annotated[
    str | None,
    Option(
        help="Time on FORMAT-DEVICE, such as onnx-cpu, openvino-int8-cpu, ncnn-cpu-4threads or "
        "torch-cuda; or on 'command:PROGRAM'."
    ),
]
MaxLatency = Annotated[
    float | None, Option(metavar="MS", help="The most accurate model within this latency.")
]
Trials = Annotated[list[int] | None, Option("--trial", help="A trial's number; may be repeated.")]
MovedData = Annotated[
    Path | None, Option(help="Where the run's dataset lies on this machine, if it has moved.")
]
Storage = Annotated[
    str | None,
    Option(metavar="URL", help="A PostgreSQL URL. Default: a journal in the run's folder."),
]
Wandb = Annotated[
    str | None, Option(metavar="PROJECT", help="Log to this Weights & Biases project.")
]
Threshold = Annotated[
    float | None, Option(help="The least score of a detection. Default: the model's own.")
]
CacheDir = Annotated[
    Path | None,
    Option(help="A node-local folder for decoded images. Default: in the temporary folder."),
]
Plugins = Annotated[
    list[str] | None,
    Option("--plugin", help="Your own .py file or module that adds blocks or runtimes."),
]
