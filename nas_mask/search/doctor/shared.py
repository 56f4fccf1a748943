"""Checks of what all of a run's workers share. They hold on a login node too, and need no torch."""

import fcntl
import shutil
import socket
import tempfile
from collections.abc import Iterator

from nas_mask.base.errors import UserError
from nas_mask.data.source import DataSource
from nas_mask.models.hub import cached_weights
from nas_mask.search.doctor.findings import NETWORK_DISKS, Finding, disk_of, gib
from nas_mask.search.run import Run
from nas_mask.search.space import Space

_LOCAL_LOCKS = ("nolock", "local_lock=all", "local_lock=flock", "localflock", "noflock", "nobrl")
_LEAST_FREE, _AMPLE_FREE = 2**27, 2**31


def check_folder(run: Run) -> Iterator[Finding]:
    try:
        tempfile.TemporaryFile(dir=run.folder).close()
    except OSError as error:
        raise UserError(f"{run.folder}: cannot be written ({error.strerror})") from error
    free, kind = shutil.disk_usage(run.folder).free, disk_of(run.folder)[0]
    if free < _AMPLE_FREE:
        said = f"{run.folder}: only {gib(free)} is free for checkpoints; make room, or move the run"
        yield "problem" if free < _LEAST_FREE else "warning", said
    else:
        local = "" if kind.startswith(NETWORK_DISKS) else ", which other nodes may not see"
        yield "ok", f"{gib(free)} free on {kind}{local}"


def check_locks(run: Run, may_be_alone: bool = False) -> Iterator[Finding]:
    """Locks that hold on one node only will do for a worker that `may_be_alone`, while it is."""
    advice = "move the run to a file system whose locks work across nodes"
    with (
        tempfile.NamedTemporaryFile(dir=run.folder, prefix=".doctor") as first,
        open(first.name, "r+b") as second,
    ):
        try:
            fcntl.flock(first, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise UserError(f"{run.folder}: takes no locks ({error.strerror}); {advice}") from error
        try:
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            pass
        else:
            raise UserError(f"{run.folder}: gives one lock to two holders; {advice}")
    if local := [option for option in disk_of(run.folder)[1] if option in _LOCAL_LOCKS]:
        hosts = {lease.host for lease in run.board.held()}
        alone = may_be_alone and hosts <= {socket.gethostname()}
        said = f"{run.folder}: is mounted with {local[0]}, so its locks hold on one node only"
        yield "warning" if alone else "problem", f"{said}; {advice}"
    else:
        yield "ok", "a second holder is refused"


def check_data(run: Run, moved: DataSource | None) -> Iterator[Finding]:
    dataset = run.dataset_here(moved)
    yield "ok", f"{len(dataset.files):,} images in {dataset.root}, unchanged"


def check_storage(run: Run, given: str | None) -> Iterator[Finding]:
    if stored := run.budget.storage:
        from nas_mask.search.storage import full_url, open_storage, storage_errors

        with storage_errors(url := full_url(stored, given), run.folder):
            open_storage(url, run.folder).get_all_studies()
        yield "ok", stored


def check_weights(run: Run) -> Iterator[Finding]:
    for name in Space.parse(run.experiment.space).pretrained_backbones():
        from huggingface_hub import constants

        if cached_weights(name):
            yield "ok", f"{name} is in {constants.HF_HUB_CACHE}"
            continue
        said = (
            f"the weights of {name} are not in {constants.HF_HUB_CACHE}, and a node without "
            "internet cannot fetch them; repeat `search --init-only` where there is internet, "
            "with an HF_HOME that the nodes share"
        )
        yield "problem" if constants.HF_HUB_OFFLINE else "warning", said
