"""64 worker processes run trials that take no time, so only coordination is left.

The board, the worker's loop and the study are the real ones; only the training is replaced.
Usage: coordination.py [TRAINED] [STRATEGY]    Under halving, 350 trained take about 5,000 trials.
"""

import gc
import math
import multiprocessing
import random
import sys
import tempfile
import time

from common import say, say_hardware

from nas_mask import api
from nas_mask.jobs.job import Job, Result
from nas_mask.jobs.launcher import Process
from nas_mask.jobs.resources import Slot
from nas_mask.jobs.worker import Worker
from nas_mask.metrics.scores import Accuracy
from nas_mask.search.halving.scheduler import HalvingScheduler
from nas_mask.search.run import EVERY_JOB, Run, Timings
from nas_mask.search.scheduler import SearchScheduler
from nas_mask.search.space import Space

WORKERS, TRIALS = 64, int(sys.argv[1]) if sys.argv[1:] else 350
LAST = min(100, TRIALS // 2)
STRATEGY = sys.argv[2] if sys.argv[2:] else "halving"
TIMINGS = Timings(target="onnx-cpu", device="none", calibration_ms=1)


class InstantLauncher:
    ready = True

    def start(self, root, folder, slot, fence, asks):
        job = Job.load(folder)
        design, steps = job.spec.architecture, job.steps
        width = sum(design["widths"]) + sum(design["neck_widths"])
        latency = (design["size"] * width / 80000) ** 2 * random.uniform(1, 1.5)
        score = 0.3 + 0.03 * math.log(latency) + random.gauss(0, 0.02)
        scores = dict.fromkeys(["map", "map50", "precision", "recall", "f1", "threshold"], score)
        accuracy = Accuracy(**scores, images=1, max_detections=300, per_class={})
        Result(
            state="complete",
            finished=time.time(),
            params=width**2 + random.randrange(10000),
            macs=1,
            steps=steps,
            timing={"device": "none", "latency_ms": latency, "calibration_ms": 1},
            accuracy=accuracy if steps else None,
        ).save(folder)
        return Process(0, exit=0)

    def poll(self, timeout):
        time.sleep(timeout)

    def signal(self, process, number):
        pass


def work(folder):
    run = Run(folder)
    with run.board.lock:
        kind = HalvingScheduler if STRATEGY == "halving" else SearchScheduler
        scheduler = kind(run, Space.parse(run.experiment.space), None, TIMINGS, EVERY_JOB)
    Worker(run.board, InstantLauncher(), [Slot(1)]).work(
        scheduler, lambda: math.inf, lambda _: None
    )


say_hardware()
with tempfile.TemporaryDirectory() as folder:
    api.search("demo", folder, trials=TRIALS, trial_steps=1000, strategy=STRATEGY, init_only=True)
    Run(folder).save_timings(TIMINGS)
    gc.freeze()  # so that the forks go on sharing the imports' memory
    began = time.time()
    workers = [
        multiprocessing.get_context("fork").Process(target=work, args=[folder])
        for _ in range(WORKERS)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    records = Run(folder).records()
    ends = sorted(record.result.finished for record in records)
    say(
        trials=(count := len(Run(folder).trials())),
        trained=len(records),
        distinct=len({record.job.spec.key for record in records}),
        workers_lost=sum(worker.exitcode != 0 for worker in workers),
        seconds=ends[-1] - began,
        trials_per_hour=3600 * count / (ends[-1] - began),
        seconds_per_trained_at_the_end=(ends[-1] - ends[-1 - LAST]) / LAST,
    )
