"""Opt-in Weights & Biases. Nothing here ever fails a training."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nas_mask.base.errors import import_extra
from nas_mask.base.progress import log

FINISH_SECONDS = 20.0  # W&B otherwise waits for ever while its server refuses uploads


def choose_mode() -> None:
    """Called once by the parent. Without a key, a trial would wait for a login that never comes."""
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    import_extra("wandb", "wandb")
    netrc = Path(os.environ.get("NETRC", Path.home() / ".netrc"))
    logged_in = "WANDB_API_KEY" in os.environ or (netrc.exists() and "wandb" in netrc.read_text())
    if "WANDB_MODE" not in os.environ and not logged_in:
        log.warning("W&B has no API key here, so it logs offline; upload with `wandb sync`.")
        os.environ["WANDB_MODE"] = "offline"


class Tracker:
    """One W&B run, or nothing if there is no project or W&B breaks."""

    def __init__(
        self, project: str | None, group: str, name: str, folder: Path, config: dict[str, Any]
    ) -> None:
        self._logger: Any = None
        if project:
            with self._forgiving():
                from lightning.pytorch.loggers import WandbLogger

                # W&B would otherwise upload the command line, which may hold a storage URL.
                private = {"x_disable_meta": True, "x_disable_stats": True, "disable_git": True}
                settings = {"silent": True, "console": "off", "init_timeout": 20, **private}
                settings["finish_timeout"] = FINISH_SECONDS
                self._logger = WandbLogger(
                    name, folder, project=project, group=group, config=config, settings=settings
                )
                self._logger.experiment  # noqa: B018  (starts the run)

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("W&B logging stopped: %s", error)
            self._logger = None

    def log(self, metrics: dict[str, Any]) -> None:
        if self._logger:
            with self._forgiving():
                self._logger.log_metrics(metrics)

    def log_table(self, name: str, columns: Sequence[str], rows: list[list[Any]]) -> None:
        if self._logger:
            with self._forgiving():
                self._logger.log_table(name, list(columns), rows)

    def finish(self) -> None:
        if self._logger:
            with self._forgiving():
                self._logger.experiment.finish()
