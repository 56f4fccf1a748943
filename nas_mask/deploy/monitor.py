"""The SMD-YOLO paper's monitor: the share of faces properly masked, against a threshold."""

import zlib
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import BeforeValidator, NonNegativeFloat, PositiveInt

from nas_mask.base.errors import UserError, unknown
from nas_mask.base.signals import StopRequest
from nas_mask.base.values import Share, Value, listed
from nas_mask.deploy.pipeline import DetectorPool, ordered_map
from nas_mask.deploy.sources import Frame, Source
from nas_mask.models.detections import Detections, one_per_object

Signal = Literal["ok", "lost", "blank", "frozen"]
_Names = Annotated[tuple[str, ...], BeforeValidator(listed)]
_LEAST_EDGE = 6  # in grey levels, between neighbours in a thumbnail
_LEAST_EDGE_SHARE = 0.002
_REMEMBERED_PICTURES = 256


class Policy(Value):
    compliant: _Names
    ignore: _Names = ()
    min_share: Share = 0.8
    window: PositiveInt = 15
    frozen_after: NonNegativeFloat = 10.0  # seconds; 0 is never


class Event(Value):
    """The first frame's state, and each change after it."""

    frame: int
    seconds: float | None  # into a video, or since a live source was opened
    alarm: bool
    gate: Literal["open", "closed"]
    share: float | None  # None if the window holds no face
    faces: int  # in this frame
    signal: Signal = "ok"


class Monitored(Value):
    frames: int
    events: list[Event]


def is_blank(image: np.ndarray) -> bool:
    """Whether a frame shows no edge, as from a covered, dazzled or dead camera."""
    grey = cv2.cvtColor(cv2.resize(image, (256, 192)), cv2.COLOR_RGB2GRAY)
    # Averaging removes sensor noise. Cameras print their clock at the top or the bottom.
    cells = cv2.resize(grey, (64, 48), interpolation=cv2.INTER_AREA)[5:-5].astype(np.int16)
    steps = np.maximum(np.abs(cells[1:, 1:] - cells[:-1, 1:]), np.abs(np.diff(cells[1:])))
    return bool((steps >= _LEAST_EDGE).mean() < _LEAST_EDGE_SHARE)


class FreezeWatch:
    """Tells when a camera only repeats itself. A still scene does not: its noise is always new."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._last_new = seconds, 0.0
        # More than the last, since a stuck camera may loop over its buffer.
        self._seen: deque[int] = deque(maxlen=_REMEMBERED_PICTURES)

    def is_frozen(self, image: np.ndarray, now: float) -> bool:
        margin = len(image) // 10  # where a clock may go on ticking
        picture = zlib.crc32(image[margin : len(image) - margin : 8].tobytes())
        if picture not in self._seen:
            self._seen.append(picture)
            self._last_new = now
        return now - self._last_new >= self._seconds


class Monitor:
    def __init__(self, policy: Policy, classes: Sequence[str]) -> None:
        if not policy.compliant:
            raise UserError(
                f"say which classes are properly masked with --compliant: {', '.join(classes)}"
            )
        for name in (*policy.compliant, *policy.ignore):
            if name not in classes:
                raise UserError(unknown("class", name, classes))
        if both := set(policy.compliant) & set(policy.ignore):
            raise UserError(f"class '{both.pop()}' is in both --compliant and --ignore")
        self._policy = policy
        self._compliant = np.isin(classes, policy.compliant)
        self._is_face = ~np.isin(classes, policy.ignore)
        self._recent: deque[tuple[int, int]] = deque(maxlen=policy.window)
        self._state: tuple[bool, Signal] | None = None

    def faces_in(self, found: Detections) -> np.ndarray:
        """A label per face. An ignored class goes first, so that it cannot displace a face."""
        return one_per_object(found.select(self._is_face[found.labels])).labels

    def update(self, labels: np.ndarray, frame: int, seconds: float | None = None) -> Event | None:
        """No face means no alarm, and a share equal to the threshold passes."""
        faces = int(self._is_face[labels].sum())
        self._recent.append((int(self._compliant[labels].sum()), faces))
        masked, seen = map(sum, zip(*self._recent, strict=True))
        share = masked / seen if seen else None
        alarm = share is not None and share < self._policy.min_share
        return self._change(alarm, "ok", frame=frame, seconds=seconds, share=share, faces=faces)

    def fail(self, signal: Signal, frame: int, seconds: float | None = None) -> Event | None:
        """Without a picture the gate closes, and the faces seen before no longer count."""
        self._recent.clear()
        return self._change(True, signal, frame=frame, seconds=seconds, share=None, faces=0)

    def _change(self, alarm: bool, signal: Signal, **facts: Any) -> Event | None:
        if (alarm, signal) == self._state:
            return None
        self._state = alarm, signal
        return Event(alarm=alarm, gate="closed" if alarm else "open", signal=signal, **facts)


def watch_source(
    model: Path,
    source: Source,
    policy: Policy,
    threshold: float | None,
    max_frames: int | None,
    on_event: Callable[[Event], None] | None,
) -> Monitored:
    pool = DetectorPool(model, parallel=not source.live)
    monitor, events, frames = Monitor(policy, pool.first.signature.classes), [], 0
    freeze = FreezeWatch(policy.frozen_after) if source.live and policy.frozen_after else None

    def look(frame: Frame) -> tuple[Frame, Signal, np.ndarray]:
        if frame.image is None or is_blank(frame.image):
            return frame, "lost" if frame.image is None else "blank", np.empty(0, int)
        if freeze and freeze.is_frozen(frame.image, frame.seconds or 0):
            return frame, "frozen", np.empty(0, int)
        with pool.borrow() as detector:
            return frame, "ok", monitor.faces_in(detector.candidates(frame.image, threshold))

    with StopRequest() as stop, closing(iter(source)) as stream:
        # Reading ahead would make a live frame wait.
        looks = map(look, stream) if source.live else ordered_map(look, stream, pool.workers)
        for frame, signal, labels in looks:
            if signal == "ok":
                event = monitor.update(labels, frame.number, frame.seconds)
            else:
                event = monitor.fail(signal, frame.number, frame.seconds)
            if event:
                events.append(event)
                if on_event:
                    on_event(event)
            frames += signal != "lost"
            if stop or frames == max_frames:
                break
    return Monitored(frames=frames, events=events)
