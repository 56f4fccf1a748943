"""What the checks find."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal, Self

from nas_mask.base.errors import UserError
from nas_mask.base.machine import mounts
from nas_mask.base.progress import log
from nas_mask.base.values import Value

Level = Literal["ok", "warning", "problem"]
Finding = tuple[Level, str]
NETWORK_DISKS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "wekafs", "fuse.")


class Check(Value):
    name: str
    level: Level
    detail: str  # with the mend, unless it is ok


class Diagnosis(Value):
    sound: bool  # no check found a problem
    checks: list[Check]

    @classmethod
    def of(cls, checks: Mapping[str, Callable[[], Iterable[Finding]]]) -> Self:
        """Runs them all. One that raises has found a problem."""
        found = []
        for name, check in checks.items():
            try:
                for level, detail in check():
                    found.append(Check(name=name, level=level, detail=detail))
            except (UserError, OSError) as error:
                found.append(Check(name=name, level="problem", detail=str(error)))
        return cls(sound=all(own.level != "problem" for own in found), checks=found)

    def enforce(self) -> None:
        """Logs the warnings, and raises the problems."""
        for own in self.checks:
            if own.level == "warning":
                log.warning("%s.", own.detail)
        if problems := [own.detail for own in self.checks if own.level == "problem"]:
            raise UserError(". ".join(dict.fromkeys(problems)))


def disk_of(folder: Path) -> tuple[str, list[str]]:
    """The kind of file system that holds a folder, and its mount options."""
    place = folder.resolve()
    above = [own for own in mounts() if place.is_relative_to(own[1])]
    # Of mounts on one place, the last hides the others.
    nearest = max(reversed(above), key=lambda own: len(own[1].parts), default=None)
    return nearest[2:] if nearest else ("an unknown file system", [])


def gib(count: float) -> str:
    return f"{count / 2**30:.1f} GiB"
