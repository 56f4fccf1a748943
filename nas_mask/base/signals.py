"""Turns Ctrl-C and a scheduler's signals into a flag, so that work can be saved first."""

import signal
import threading
from typing import Any, Self

# submitit warns of pre-emption and of the time limit with SIGUSR2.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)


class StopRequest:
    def __init__(self) -> None:
        self.received: int | None = None
        self._previous: dict[int, Any] = {}

    def __bool__(self) -> bool:
        return self.received is not None

    def listen(self) -> None:
        """May be called again, after a library has put in handlers of its own."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in _SIGNALS:
            if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
                continue  # nohup
            self._previous.setdefault(number, signal.signal(number, self._note))

    def pass_on(self) -> None:
        """After the block: lets a signal that was held off take its usual course."""
        if self.received is not None:
            signal.raise_signal(self.received)

    def _note(self, number: int, frame: object) -> None:
        self.received = number

    def __enter__(self) -> Self:
        self.listen()
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
