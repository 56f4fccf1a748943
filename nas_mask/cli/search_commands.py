"""Commands that run a search."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from nas_mask import api
from nas_mask.cli import options as o
from nas_mask.cli.options import app
from nas_mask.cli.running import STARTED, command_on, screen, tables


@app.command()
def search(
    data: o.Data,
    out: o.Out,
    time: Annotated[
        str | None, Option(help="A limit on this command. Default: 30m, unless --trials is given.")
    ] = None,
    trials: Annotated[int | None, Option(help="The run's total of fully trained ones.")] = None,
    trial_steps: Annotated[
        int | None, Option(help="A full trial's length. Default: from the first --time.")
    ] = None,
    space: Annotated[
        str | None, Option(help="default, papers, pretrained, or a YAML file.")
    ] = None,
    objectives: Annotated[
        str | None,
        Option(help="Of map, map50, latency, params and macs. Default: map,latency,params."),
    ] = None,
    target: o.Target = None,
    max_latency: Annotated[
        float | None, Option(metavar="MS", help="Train no slower candidate.")
    ] = None,
    max_params: Annotated[
        str | None, Option(metavar="N", help="Train no larger candidate, such as 500k.")
    ] = None,
    max_images: Annotated[
        str | None, Option(metavar="N", help="Trials fit on a sample of at most N. Default: 10k.")
    ] = None,
    workers: o.Workers = None,
    gpus_per_trial: Annotated[
        int | None, Option(help="Run each trial under DDP on this many GPUs, or CPU ranks.")
    ] = None,
    strategy: Annotated[str | None, Option(help="halving (the default), tpe or random.")] = None,
    seed: int | None = None,
    storage: o.Storage = None,
    wandb: o.Wandb = None,
    from_run: Annotated[
        Path | None,
        Option("--from", metavar="RUN", help="Start from this run's front and weights."),
    ] = None,
    init_only: Annotated[
        bool, Option("--init-only", help="Set the run up for workers, and train nothing.")
    ] = False,
    finalize: Annotated[
        bool,
        Option("--finalize", help="Also train the winner in full and export it, within --time."),
    ] = False,
    device: o.Device = "auto",
    labels: o.Labels = None,
    cache_dir: o.CacheDir = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Search for the best detectors. The same command resumes."""
    with screen(json, cache_dir, plugin) as shown:
        best = api.search(
            data, out, time=time, trials=trials, trial_steps=trial_steps, space=space,
            objectives=objectives, target=target, max_latency=max_latency, max_params=max_params,
            workers=workers, gpus_per_trial=gpus_per_trial, strategy=strategy, seed=seed,
            labels=labels, storage=storage, wandb=wandb, init_only=init_only, device=device,
            max_images=max_images, finalize=finalize, from_run=from_run, watch=shown.watch,
            started=STARTED,
        )  # fmt: skip
        if init_only:
            shown.show(
                best,
                lambda _: [f"{out} is ready."],
                command_on(out, "submit", "--workers", "4", plugin=plugin),
                command_on(out, "worker", plugin=plugin),
            )
            return
        steps = [
            command_on(out, "finalize", plugin=plugin),
            command_on(out, "compare", plugin=plugin),
            command_on(out, "export", "--out", "shipped", plugin=plugin),
        ]
        if finalize:
            model = out / "shipped" / "model.onnx"
            steps = [command_on(model, "predict", "PHOTO.jpg", "--out", "seen"), steps[1]]
        shown.show(
            best,
            lambda found: [
                *tables("search").run_front(out, found),
                f"Report: {out / 'report.html'}",
            ],
            *(
                steps
                if best
                else ["the same command again, to give it more time", command_on(out, "status")]
            ),
        )


@app.command()
def worker(
    run: o.Run,
    time: o.Time = None,
    workers: o.Workers = None,
    data: o.MovedData = None,
    storage: o.Storage = None,
    device: o.Device = "auto",
    cache_dir: o.CacheDir = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Join a run from any node that sees its folder."""
    with screen(json, cache_dir, plugin) as shown:
        result = api.worker(
            run, time=time, workers=workers, data=data, storage=storage, device=device,
            watch=shown.watch, started=STARTED,
        )  # fmt: skip
        shown.show(result, tables("search").status)


@app.command()
def submit(
    run: o.Run,
    workers: Annotated[int, Option(help="Jobs in the array.")] = 1,
    gpus: Annotated[int, Option(help="GPUs for each job; 0 for CPU nodes.")] = 1,
    cpus: Annotated[int | None, Option(help="Cores for each job. Default: 6 a GPU.")] = None,
    memory_gb: Annotated[int | None, Option(help="Per job. Default: from --cpus.")] = None,
    time: Annotated[str, Option(help="Each job's time limit; it requeues at the limit.")] = "4h",
    partition: str | None = None,
    account: str | None = None,
    data: o.MovedData = None,
    storage: o.Storage = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the job without sending it.")] = False,
    cache_dir: o.CacheDir = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Start workers as a Slurm array."""
    with screen(json, cache_dir, plugin) as shown:
        result = api.submit(
            run, workers=workers, gpus=gpus, cpus=cpus, memory_gb=memory_gb, time=time,
            partition=partition, account=account, data=data, storage=storage, dry_run=dry_run,
        )  # fmt: skip
        shown.show(
            result, tables("search").submission, *([] if dry_run else [command_on(run, "status")])
        )


@app.command()
def status(
    run: o.Run,
    watch: Annotated[
        bool, Option("--watch", help="Follow the front and each worker's pace, until Ctrl-C.")
    ] = False,
    json: o.Json = False,
) -> None:
    """Show progress, workers, and failures with their causes."""
    with screen(json) as shown:
        shown.show(api.status(run, watch=shown.watch if watch else None), tables("search").status)


@app.command()
def doctor(
    run: Annotated[Path | None, Argument(metavar="[RUN]", help="A search's folder.")] = None,
    data: o.MovedData = None,
    storage: o.Storage = None,
    device: o.Device = "auto",
    cache_dir: o.CacheDir = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Check this node, and a run's folder. Exit 1 if there is a problem."""
    with screen(json, cache_dir, plugin) as shown:
        result = api.doctor(run, data=data, storage=storage, device=device)
        shown.show(result, tables("search").diagnosis)
    if not result.sound:
        raise Exit(1)


@app.command()
def finalize(
    run: o.Run,
    trial: o.Trials = None,
    max_latency: o.MaxLatency = None,
    target: o.Target = None,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    time: Annotated[str | None, Option(help="The length of each training, such as 10m.")] = None,
    teacher: Annotated[
        bool | None,
        Option(help="Also learn DINOv2's features. Default: yes, unless the training is short."),
    ] = None,
    devices: Annotated[
        int | None, Option(help="Run each training under DDP on this many GPUs.")
    ] = None,
    workers: o.Workers = None,
    data: o.MovedData = None,
    device: o.Device = "auto",
    cache_dir: o.CacheDir = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Train winners in full, on all of train. Default: the front's knee."""
    with screen(json, cache_dir, plugin) as shown:
        trained = api.finalize(
            run, trial=trial or (), max_latency=max_latency, target=target, epochs=epochs,
            steps=steps, time=time, devices=devices, workers=workers, data=data, device=device,
            teacher=teacher, watch=shown.watch,
        )  # fmt: skip
        carried = {"data": data, "target": target, "plugin": plugin}
        export = ("--trial", str(trained[0].trial), "--out", "shipped")
        steps_next = (
            command_on(run, "compare", **carried),
            command_on(run, "export", *export, **carried),
        )
        shown.show(trained, tables("search").front, *steps_next)
