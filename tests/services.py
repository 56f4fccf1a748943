"""A real PostgreSQL server and a real one-node Slurm, on loopback, from scratch folders."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from helpers import wait_for

PASSWORD = "s3cret-Pw"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextmanager
def daemon(command, **options):
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as process:
        try:
            yield
        finally:
            process.terminate()


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


@contextmanager
def postgres():
    """Yields a URL with a password."""
    programs = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if programs is None:
        missing("Debian's postgresql package is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "password").write_text(PASSWORD)
        if user:
            shutil.chown(scratch, user)
        setup = [
            programs,
            "-D",
            "data",
            "-U",
            "search",
            "-A",
            "scram-sha-256",
            "--pwfile",
            "password",
            "-N",
        ]
        subprocess.run(setup, user=user, cwd=scratch, check=True, capture_output=True)
        port = str(free_port())
        server = [
            programs.with_name("postgres"),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "-k",
            scratch,
        ]
        with daemon(server, user=user, cwd=scratch):
            wait_for(
                lambda: succeeds(programs.with_name("pg_isready"), "-h", "127.0.0.1", "-p", port)
            )
            yield f"postgresql://search:{PASSWORD}@127.0.0.1:{port}/postgres"
            succeeds("pkill", "-INT", "-F", f"{scratch}/data/postmaster.pid")


@contextmanager
def slurm():
    """Points this process's Slurm commands at the new cluster."""
    if os.geteuid() != 0 or not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
        missing("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        home.chmod(0o755)
        (home / "key").write_bytes(os.urandom(128))
        (home / "key").chmod(0o400)
        (home / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={free_port()}
SlurmdPort={free_port()}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge,cred_expire=5
SlurmUser=root
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=main Nodes=localhost Default=YES State=UP
""")
        stack.enter_context(pytest.MonkeyPatch.context()).setenv(
            "SLURM_CONF", str(home / "slurm.conf")
        )
        files = [f"--{name}-file={home}/{name}" for name in ("key", "pid", "seed", "log")]
        stack.enter_context(daemon(["munged", "-F", "-f", f"--socket={home}/munge", *files]))
        wait_for((home / "munge").exists)
        stack.enter_context(daemon(["slurmctld", "-D"]))
        stack.enter_context(daemon(["slurmd", "-D", "-N", "localhost"]))
        stack.callback(succeeds, "scancel", "--partition", "main")
        wait_for(
            lambda: "idle" in subprocess.run(["sinfo"], capture_output=True, text=True).stdout, 60
        )
        yield


def queue():
    listing = subprocess.run(
        ["squeue", "-h", "-o", "%T"], capture_output=True, text=True, check=True
    )
    return listing.stdout.split()
