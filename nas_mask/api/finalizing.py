"""`finalize`, and the way on from a search to its export."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nas_mask.analysis.listing import Entries
from nas_mask.api.arguments import Duration, Options, PathLike, data_source
from nas_mask.base.errors import UserError
from nas_mask.base.progress import Watcher, log, unwatched
from nas_mask.jobs.hooks import Callbacks, Hooks, Loggers
from nas_mask.jobs.launcher import Launcher
from nas_mask.search.picking import pick_winners
from nas_mask.search.run import REPORT_FILE, Run

SHIPPED_FOLDER = "shipped"
_FINALIST_SHARE = 1 / 3
_SHIPPING_SECONDS = 45  # for starting the finalist, the report and the export


def finalize(
    run: PathLike,
    *,
    trial: int | Sequence[int] = (),
    max_latency: float | None = None,
    target: str | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    time: Duration | None = None,
    teacher: bool | None = None,
    devices: int | None = None,
    workers: int | None = None,
    data: PathLike | None = None,
    device: str = "auto",
    callbacks: Callbacks = (),
    loggers: Loggers = (),
    watch: Watcher = unwatched,
) -> Entries:
    """Trains a run's winners in full, on all of train. The same call resumes.

    Args:
        run: The run's folder.
        trial: The winners' numbers. By default, the front's knee.
        max_latency: Picks the most accurate model within this many milliseconds.
        target: The target whose front is picked from.
        epochs, steps, time: Each training's length, as one of these. By default it goes on until
            it converges, for at most half as long as the search took, or 15 minutes if more.
        teacher: Whether the backbone also learns DINOv2's features. By default it does, in a
            training of at least 2,000 steps or 3 minutes, if those weights can be had.
        devices: GPUs, or CPU ranks, for each training.
        data: Where the run's dataset lies on this machine, if it has moved.
        workers, device, callbacks, loggers, watch: As for `search`.

    Example:
        >>> (finalist,) = api.finalize("runs/a", max_latency=3, time="15m")
    """
    options = Options.of(
        max_latency=max_latency, target=target, epochs=epochs, steps=steps, time=time,
        devices=devices, workers=workers, device=device,
    )  # fmt: skip
    options.require_one_length()
    opened, numbers = Run(run), [trial] if isinstance(trial, int) else trial
    winners = pick_winners(opened, numbers, max_latency, options.target, prefer_finalists=False)
    opened.output(REPORT_FILE)
    with Launcher() as launcher:
        from nas_mask.analysis.report import write_report
        from nas_mask.search.finalists import train_finalists
        from nas_mask.search.node import Node

        dataset, hooks = (
            opened.dataset_here(data_source(data) if data else None),
            Hooks(callbacks, loggers),
        )
        node = Node.join(
            opened, dataset, launcher, options.device, workers, watch, hooks, devices, len(winners)
        )
        trained = train_finalists(node, winners, epochs, steps, options.time, teacher)
    write_report(opened, dataset)
    return Entries(trained)


def share_time(seconds: float | None) -> tuple[float | None, float | None]:
    """The search's and the finalist's part of one budget."""
    if seconds is None:
        return None, None
    if (left := seconds - _SHIPPING_SECONDS) < _SHIPPING_SECONDS:
        raise UserError(f"--finalize needs a --time of at least {2 * _SHIPPING_SECONDS}s")
    return (1 - _FINALIST_SHARE) * left, _FINALIST_SHARE * left


def check_shipping(run: Path) -> None:
    from nas_mask.deploy.export import export_output

    export_output(run / SHIPPED_FOLDER, ["onnx"])


def ship(run: Run, seconds: float | None, **options: Any) -> None:
    """Finalizes the most accurate model within the run's latency limit, or else its knee."""
    from nas_mask.api.shipping import export

    limit = run.experiment.max_latency
    (finalist,) = finalize(run.folder, max_latency=limit, time=seconds, **options)
    shipped = export(run.folder, run.folder / SHIPPED_FOLDER, trial=finalist.trial)["onnx"]
    message = "%s has mAP50-95 %.3f on %s, at %.2f ms end to end."
    log.info(message, shipped.path, shipped.map, shipped.split, shipped.end_to_end_ms)
