"""Starts workers as a Slurm array, through submitit."""

import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import NonNegativeInt, PositiveInt, StringConstraints

from nas_mask.base.errors import UserError, import_extra
from nas_mask.base.values import Seconds, Value
from nas_mask.jobs.resources import GIB, HOST_BYTES, MOST_PER_GPU, WORKER_BYTES

_MAX_REQUEUES = 100
_WARNING_SECONDS = 60
# These go into #SBATCH lines, where no quoting would be safe.
_Word = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[\w.,:@+-]+$")]


class Allocation(Value):
    """What each worker asks Slurm for."""

    workers: PositiveInt = 1
    gpus: NonNegativeInt = 1
    cpus: PositiveInt | None = None
    memory_gb: NonNegativeInt | None = None
    time: Seconds = 4 * 3600
    partition: _Word | None = None
    account: _Word | None = None


class Submission(Value):
    jobs: list[str]  # empty for a dry run
    script: str
    command: str


class WorkerTask:
    """Runs the worker's command, and has it save before submitit requeues the job."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self._process: subprocess.Popen[bytes] | None = None

    def __call__(self) -> None:
        self._process = subprocess.Popen(self.command)
        # Not Popen.wait: its lock would still be held when the signal handler calls checkpoint.
        status = os.waitstatus_to_exitcode(os.waitpid(self._process.pid, 0)[1])
        if status == 128 + signal.SIGTERM:
            # Pre-empted. Ending now would count as finished, and Slurm would not requeue.
            time.sleep(3600)
        if status:
            raise RuntimeError(f"the worker ended with status {status}")

    def checkpoint(self) -> Any:
        if self._process and self._process.poll() is None:
            self._process.terminate()
            self._process.wait()
        return import_extra("submitit", "slurm").helpers.DelayedSubmission(WorkerTask(self.command))


def _memory_gb(allocation: Allocation, cpus: int) -> int:
    """A cluster's default is often too little for one training. 0 asks for nothing."""
    if allocation.memory_gb is not None:
        return allocation.memory_gb
    each = HOST_BYTES["cuda"] if allocation.gpus else 2 * HOST_BYTES["cpu"]
    wanted = (WORKER_BYTES + cpus * each) // GIB
    partition = [f"--partition={allocation.partition}"] if allocation.partition else []
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        query = ["sinfo", "--noheader", "--exact", "--format=%m", *partition]
        nodes = subprocess.run(query, capture_output=True, text=True, timeout=10).stdout
        # Slurm refuses a job that asks for more than any node has; 1 MiB where none is configured.
        return min(wanted, max(map(int, nodes.split())) // 1024)
    return wanted


def submit_workers(
    run: Path, allocation: Allocation, options: list[str], dry_run: bool
) -> Submission:
    import_extra("submitit", "slurm")
    from submitit.core.utils import FailedJobError
    from submitit.slurm.slurm import SlurmExecutor

    folder = run.absolute() / "slurm"
    if any(character in str(folder) for character in "\n\r%\"'\\"):
        raise UserError(f"{run}: Slurm cannot log to a path with quotes, %, \\ or line breaks")
    if not dry_run and not shutil.which("sbatch"):
        raise UserError("sbatch is not on the PATH; submit from a login node, or add --dry-run")

    class Executor(SlurmExecutor):
        @classmethod
        def affinity(cls) -> int:
            return 2  # a dry run needs no Slurm

    executor = Executor(folder, max_num_timeout=_MAX_REQUEUES)
    minutes = math.ceil(allocation.time / 60)
    cpus = allocation.cpus or max(2, MOST_PER_GPU * allocation.gpus)
    memory_gb = _memory_gb(allocation, cpus)
    wishes = {
        "job_name": "nas-mask",
        "time": minutes,
        "partition": allocation.partition,
        "account": allocation.account,
        "gres": f"gpu:{allocation.gpus}" if allocation.gpus else None,
        "cpus_per_task": cpus,
        "srun_args": [f"--cpus-per-task={cpus}"],  # Slurm 22.05 to 23.02 do not pass it on
        "mem": f"{memory_gb}G" if memory_gb else None,
        "signal_delay_s": min(_WARNING_SECONDS, 15 * minutes),
        "array_parallelism": allocation.workers,
        "additional_parameters": {"requeue": True},
    }
    executor.update_parameters(**{name: value for name, value in wishes.items() if value})
    command = [sys.executable, "-m", "nas_mask", "worker", str(run.absolute()), *options]
    preview = Executor(folder)
    preview.parameters = executor.parameters | {"map_count": allocation.workers}
    script = preview._make_submission_file_text(preview._submitit_command_str, "preview")
    jobs = []
    if not dry_run:
        try:
            jobs = executor.submit_array([WorkerTask(command) for _ in range(allocation.workers)])
        except FailedJobError as error:
            raise UserError(f"Slurm refused the job: {error}") from error
    return Submission(jobs=[job.job_id for job in jobs], script=script, command=shlex.join(command))
