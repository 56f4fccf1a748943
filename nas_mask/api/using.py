"""`predict` and `monitor`. With an export, neither imports torch."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from nas_mask.api.arguments import Options, PathLike
from nas_mask.base.progress import Watcher, unwatched
from nas_mask.deploy.backends import backend_of
from nas_mask.deploy.monitor import Event, Monitored, Policy, watch_source
from nas_mask.deploy.prediction import Predicted, Predictor
from nas_mask.deploy.sources import open_source

_PATIENCE = 10.0  # seconds for which a job with an end waits for a lost signal


def predict(
    model: PathLike,
    source: PathLike | int,
    out: PathLike,
    *,
    threshold: float | None = None,
    heatmap: bool = False,
    max_frames: int | None = None,
    watch: Watcher = unwatched,
) -> Predicted:
    """Detects in images or video, and writes drawn copies and `out/detections.json`.

    Args:
        model: A checkpoint, an export, or an Ultralytics ONNX export.
        source: An image, a video, a folder of both, a camera's number or a stream's URL.
        out: The folder to write to. An earlier prediction there is replaced; nothing else is.
        threshold: The least score of a detection. Default: the model's own.
        heatmap: Whether to write confidence heat maps too.
        max_frames: Stop after this many images or frames.
        watch: Called with the progress now and then.

    Example:
        >>> api.predict("shipped/model.onnx", "photos", "seen").detections
    """
    Options.of(threshold=threshold, max_frames=max_frames)
    backend_of(Path(model))  # before a camera is opened
    frames = open_source(source, _PATIENCE)
    return Predictor(Path(model), frames, Path(out), threshold, heatmap).run(max_frames, watch)


def monitor(
    model: PathLike,
    source: PathLike | int,
    *,
    compliant: str | Sequence[str],
    ignore: str | Sequence[str] = (),
    min_share: float = 0.8,
    window: int = 15,
    frozen_after: float = 10,
    threshold: float | None = None,
    max_frames: int | None = None,
    on_event: Callable[[Event], None] | None = None,
) -> Monitored:
    """Watches the share of properly masked faces, until the source ends or Ctrl-C.

    Args:
        model: A checkpoint, an export, or an Ultralytics ONNX export.
        source: A camera's number, a stream's URL, a video or a folder of images.
        compliant: The classes that count as properly masked.
        ignore: Classes that are no faces.
        min_share: Below this share of compliant faces, the alarm starts and the gate closes.
        window: How many frames the share is taken over.
        frozen_after: Seconds without a new picture after which a live source is frozen; 0 is never.
        threshold: The least score of a detection. Default: the model's own.
        max_frames: Stop after this many frames, or after 10 s without a signal.
        on_event: Called with the first state, and with each change of the gate or the signal.

    Example:
        >>> api.monitor("shipped/model.onnx", 0, compliant="with_mask", on_event=print)
    """
    Options.of(threshold=threshold, max_frames=max_frames)
    limits = {"min_share": min_share, "window": window, "frozen_after": frozen_after}
    policy = Policy.parse({"compliant": compliant, "ignore": ignore, **limits})
    backend_of(Path(model))  # before a camera is opened
    frames = open_source(source, _PATIENCE if max_frames else math.inf)
    return watch_source(Path(model), frames, policy, threshold, max_frames, on_event)
