"""The SMD-YOLO paper's monitor: the share of faces properly masked, against a threshold."""

from collections import deque
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, PositiveInt

from nas_mask.base.errors import UserError, unknown
from nas_mask.base.values import Share, Value, listed

_Names = Annotated[tuple[str, ...], BeforeValidator(listed)]


class Policy(Value):
    compliant: _Names
    ignore: _Names = ()
    min_share: Share = 0.8
    window: PositiveInt = 15


class Event(Value):
    """The first frame's state, and each change after it."""

    frame: int
    seconds: float | None  # into the video
    alarm: bool
    gate: Literal["open", "closed"]
    share: float | None  # None if the window holds no face
    faces: int  # in this frame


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
        self._alarm: bool | None = None

    def update(self, labels: np.ndarray, frame: int, seconds: float | None = None) -> Event | None:
        """No face means no alarm, and a share equal to the threshold passes."""
        faces = int(self._is_face[labels].sum())
        self._recent.append((int(self._compliant[labels].sum()), faces))
        masked, seen = map(sum, zip(*self._recent, strict=True))
        share = masked / seen if seen else None
        alarm = share is not None and share < self._policy.min_share
        if alarm == self._alarm:
            return None
        self._alarm = alarm
        gate: Literal["open", "closed"] = "closed" if alarm else "open"
        return Event(frame=frame, seconds=seconds, alarm=alarm, gate=gate, share=share, faces=faces)
