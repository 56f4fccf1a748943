"""Progress and messages on standard error; results on standard output."""

import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.text import Text

from nas_mask.base.errors import Interrupted
from nas_mask.base.machine import CACHE_VARIABLE
from nas_mask.base.plugins import load_plugins, use_plugin
from nas_mask.base.progress import Progress, log
from nas_mask.cli.tables.search import front_table

_PLAIN_SECONDS = 15
_LIVE_ROWS = 15


def _console(**options: Any) -> Console:
    # Without markup, so that a class called [red] is shown as it is.
    console = Console(markup=False, highlight=False, emoji=False, **options)
    if not console.is_terminal:
        console.width = 160
    return console


class _Messages(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        self._console.print(record.getMessage(), style=style, soft_wrap=True)


class Screen:
    """A live display on a terminal; plain lines, now and then, in a log file."""

    def __init__(self, as_json: bool) -> None:
        self._as_json, self._errors = as_json, _console(stderr=True)
        self._live: Live | None = None
        self._printed = 0.0
        self._front: tuple[int, ...] = ()
        log.handlers, log.propagate = [_Messages(self._errors)], False
        log.setLevel(logging.INFO)

    def watch(self, progress: Progress) -> None:
        left = "" if progress.seconds_left is None else f", {_clock(progress.seconds_left)} left"
        line = f"{progress.done:.0%}{left}; {progress.summary}"
        if self._errors.is_terminal:
            if self._live is None:
                self._live = Live(console=self._errors, transient=True, auto_refresh=False)
                self._live.start()
            table = [front_table(progress.front[-_LIVE_ROWS:])] if progress.front else []
            self._live.update(
                Group(Padding(ProgressBar(1, progress.done, 50)), Text(line), *table), refresh=True
            )
            return
        front = tuple(entry.trial for entry in progress.front)
        if front != self._front or time.monotonic() > self._printed + _PLAIN_SECONDS:
            points = [f"#{e.trial} {e.map:.3f} at {e.latency_ms:.2f} ms" for e in progress.front]
            self._errors.print(
                line + (f"; front: {', '.join(points)}" if points else ""), soft_wrap=True
            )
            self._printed, self._front = time.monotonic(), front

    def close(self) -> None:
        if self._live:
            self._live.stop()

    def show(self, result: Any, render: Callable[[Any], Any], *next_commands: str) -> None:
        """`render` gives the lines and tables for people."""
        self.close()
        if self._as_json:
            print(json.dumps(result, indent=1, default=lambda value: value.to_json()))
            return
        console = _console()
        for part in render(result):
            console.print(part, soft_wrap=isinstance(part, str))
        if next_commands:
            console.print(
                "\nNext:" + "".join(f"\n  {line}" for line in next_commands), soft_wrap=True
            )


@contextmanager
def screen(
    as_json: bool, cache_dir: Path | None = None, plugins: list[str] | None = None
) -> Iterator[Screen]:
    if cache_dir:
        os.environ[CACHE_VARIABLE] = str(cache_dir.absolute())
    load_plugins()
    for plugin in plugins or ():
        use_plugin(plugin)
    opened = Screen(as_json)
    try:
        yield opened
    except KeyboardInterrupt:
        raise Interrupted("Finished work is kept.") from None
    finally:
        opened.close()
        sys.stdout.flush()


def _clock(seconds: float) -> str:
    minutes, rest = divmod(max(0, round(seconds)), 60)
    return f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{rest:02}s"
