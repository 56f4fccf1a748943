"""`predict` and `monitor`. With an export, neither imports torch."""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from nas_mask.api.arguments import Options, PathLike
from nas_mask.base.progress import Watcher, unwatched
from nas_mask.base.signals import StopRequest
from nas_mask.base.values import Value
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.monitor import Event, Monitor, Policy
from nas_mask.deploy.prediction import Predicted, predict_to_folder
from nas_mask.deploy.sources import open_source


class Monitored(Value):
    frames: int
    events: list[Event]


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
    """Writes drawn copies of an image, folder, video or camera, and `out/detections.json`."""
    Options.of(threshold=threshold, max_frames=max_frames)
    detector, frames = Detector.load(model), open_source(source)
    return predict_to_folder(detector, frames, Path(out), threshold, heatmap, max_frames, watch)


def monitor(
    model: PathLike,
    source: PathLike | int,
    *,
    compliant: str | Sequence[str],
    ignore: str | Sequence[str] = (),
    min_share: float = 0.8,
    window: int = 15,
    threshold: float | None = None,
    max_frames: int | None = None,
    on_event: Callable[[Event], None] | None = None,
) -> Monitored:
    """Watches until the source ends or Ctrl-C, calling `on_event` as the alarm and gate change."""
    Options.of(threshold=threshold, max_frames=max_frames)
    policy = Policy.parse(
        {"compliant": compliant, "ignore": ignore, "min_share": min_share, "window": window}
    )
    detector = Detector.load(model)
    state, frames = Monitor(policy, detector.signature.classes), open_source(source)
    events, seen = [], 0
    with StopRequest() as stop:
        for frame in islice(frames, max_frames):
            seen += 1
            seconds = frame.number / frames.fps if frames.fps else None
            if event := state.update(
                detector(frame.image, threshold).labels, frame.number, seconds
            ):
                events.append(event)
                if on_event:
                    on_event(event)
            if stop:
                break
    return Monitored(frames=seen, events=events)
