"""The fork server: pays for the imports once, then forks a fresh process for each rank.

It reads orders as JSON lines on standard input, and writes events as JSON lines. It never touches
CUDA or starts threads, so forking is safe. When its parent dies the input closes and it exits,
and the kernel then kills its children.
"""

import atexit
import ctypes
import gc
import json
import logging
import os
import select
import signal
import sys
import threading
import traceback
import warnings
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NoReturn

from nas_mask.jobs.launcher import ADMIT_SIGNAL

_PR_SET_PDEATHSIG = 1
_OVER = 3  # like any status but 0, it ends the other ranks
_EXIT_SECONDS = 5
_EVENTS = os.dup(1)


def _emit(**event: Any) -> None:
    os.write(_EVENTS, json.dumps(event).encode() + b"\n")


def _preload() -> None:
    """Runs each slow first-use path once, so that no trial has to."""
    # timm imports wandb, which would read its settings too early and leave a temporary folder.
    sys.modules["wandb"] = None  # type: ignore[assignment]
    import timm.layers  # noqa: F401

    del sys.modules["wandb"]
    import torch
    import torch._dynamo  # optimisers import it on their first step

    import nas_mask.jobs.memory
    import nas_mask.jobs.runner  # noqa: F401
    from nas_mask.base.plugins import load_plugins
    from nas_mask.deploy.convert.onnx_graphs import quick_graph
    from nas_mask.metrics.cost import count_macs
    from nas_mask.models.architecture import Architecture
    from nas_mask.models.network import Network

    torch.set_num_threads(1)
    load_plugins()
    network = Network(Architecture.parse({"size": 64}), classes=1)
    count_macs(network)
    quick_graph(network)
    __import__("onnxruntime")


def _wait_for_memory(order: dict[str, Any], rank: int) -> None:
    from nas_mask.jobs.memory import memory_needed
    from nas_mask.training.placement import Placement

    if rank == 0:
        needs, placement = 0, Placement(**order["placement"])
        with suppress(Exception):  # the job itself then meets the same fault, and reports it
            root, folder = Path(order["root"]), Path(order["folder"])
            needs = memory_needed(root, folder, placement, order["room"] or 0)
        _emit(id=order["id"], needs=needs)
    signal.sigwait({ADMIT_SIGNAL})


def _run_rank(order: dict[str, Any], rank: int, server: int) -> NoReturn:
    import torch

    from nas_mask.base.errors import Interrupted, MemoryShortError, UserError
    from nas_mask.base.files import staged_in
    from nas_mask.jobs.hooks import Hooks
    from nas_mask.jobs.job import LOG_FILE
    from nas_mask.jobs.runner import JobRunner
    from nas_mask.training.placement import Placement

    status = 1
    try:
        os.setsid()
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != server:
            os._exit(1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        atexit._clear()  # those are the server's
        with suppress(OSError):  # short of memory, the kernel is to kill a trial, not the worker
            Path("/proc/self/oom_score_adj").write_text("800")
        folder, placement = Path(order["folder"]), Placement(**order["placement"])
        log = os.open(folder / LOG_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ.update(order["environment"])
        if placement.ranks > 1:
            overall = int(os.environ.get("NODE_RANK", 0)) * placement.devices + rank
            os.environ.update(LOCAL_RANK=str(rank), RANK=str(overall))
        torch.set_num_threads(order["threads"])
        if order["asks"]:
            _wait_for_memory(order, rank)

        def report(metrics: dict[str, float]) -> None:
            _emit(id=order["id"], metrics=metrics)

        options = order["options"] | {"report": report}
        if packed := options.pop("hooks", None):
            options["hooks"] = Hooks.unpack(packed)
        with staged_in(Path(order["fence"])) if order["fence"] else nullcontext():
            wrote_result = JobRunner(Path(order["root"]), folder, placement, **options).run()
        status = _OVER if wrote_result else 0
    except Interrupted:
        status = 0
    except MemoryShortError as error:
        _emit(id=order["id"], memory_short=str(error))
    except (UserError, OSError) as error:
        _emit(id=order["id"], fatal=str(error)[:2000])
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        if "wandb" in sys.modules:  # it removes its temporary folder at exit
            threading.Timer(_EXIT_SECONDS, os._exit, [status]).start()
            atexit._run_exitfuncs()
        os._exit(status)


def _signal_all(ranks: dict[int, int], order_id: int | None, number: int) -> None:
    for pid, own in ranks.items():
        if order_id in (own, None):
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def main() -> None:
    # The parent decides what a signal means, and passes it on.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, {ADMIT_SIGNAL})  # so that it waits for its rank
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    gc.disable()  # collecting among the imports' objects takes a fifth of their time
    _preload()
    gc.freeze()
    gc.enable()
    _emit(ready=True)
    ranks: dict[int, int] = {}  # pid -> order
    endings: dict[int, int] = {}
    pending, server = b"", os.getpid()
    while True:
        if select.select([0], [], [], 0.02)[0]:
            if not (received := os.read(0, 65536)):
                _signal_all(ranks, None, signal.SIGKILL)
                os._exit(0)
            *lines, pending = (pending + received).split(b"\n")
            for order in map(json.loads, lines):
                if "signal" in order:
                    _signal_all(ranks, order["id"], order["signal"])
                    continue
                for rank in range(order["placement"]["devices"]):
                    if not (pid := os.fork()):
                        _run_rank(order, rank, server)
                    ranks[pid] = order["id"]
        while ranks and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            order_id, code = ranks.pop(ended[0]), os.waitstatus_to_exitcode(ended[1])
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(ended[0], signal.SIGKILL)  # whatever the rank itself started
            endings[order_id] = endings.get(order_id) or code
            if code:
                _signal_all(ranks, order_id, signal.SIGKILL)  # or they would wait for this rank
            if order_id not in ranks.values():
                _emit(id=order_id, exit=endings.pop(order_id))


if __name__ == "__main__":
    main()
