"""The user's own Lightning callbacks and loggers, on their way to each training."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import cloudpickle

from nas_mask.base.errors import UserError

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger

# One, several, or a function that makes them from a training's name.
Callbacks: TypeAlias = "Callback | Sequence[Callback] | Callable[[str], Any]"
Loggers: TypeAlias = "Logger | Sequence[Logger] | Callable[[str], Any]"


@dataclass(frozen=True)
class Hooks:
    """They travel through a pipe, and are never stored: no run folder holds code."""

    callbacks: Callbacks = ()
    loggers: Loggers = ()

    def __bool__(self) -> bool:
        return bool(self.callbacks or self.loggers)

    def callbacks_for(self, name: str) -> list["Callback"]:
        from lightning.pytorch import Callback

        return _made(self.callbacks, name, Callback)

    def loggers_for(self, name: str, one_of_many: bool) -> list["Logger"]:
        from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger

        loggers = _made(self.loggers, name, Logger)
        for logger in loggers if one_of_many and not callable(self.loggers) else ():
            # Copies that start together would all take the same next free version.
            if isinstance(logger, CSVLogger | TensorBoardLogger):
                logger._version = name
        return loggers

    def pack(self) -> str:
        """By value, so that classes from a script or a notebook need no `__main__` guard."""
        # A wrong type is refused now, not by every trial.
        if not callable(self.callbacks):
            self.callbacks_for("")
        if not callable(self.loggers):
            self.loggers_for("", one_of_many=False)
        try:
            return base64.b64encode(cloudpickle.dumps(self)).decode()
        except Exception as error:  # pickling runs the objects' own code
            raise UserError(
                f"the callbacks and loggers cannot be sent to another process ({error}); "
                "give a function that makes them from a training's name"
            ) from error

    @classmethod
    def unpack(cls, packed: str) -> Self:
        hooks: Self = cloudpickle.loads(base64.b64decode(packed))
        return hooks


def _made(given: Any, name: str, kind: type) -> list[Any]:
    made = given(name) if callable(given) and not isinstance(given, type) else given
    found = list(made) if isinstance(made, Sequence) else [made] if made else []
    for own in found:
        if not isinstance(own, kind):
            raise UserError(f"{own!r} is not an instance of Lightning's {kind.__name__}")
    return found
