"""Which of the papers' claims hold on masks-voc, by a random search of the `papers` space.

Random, since a guided search would seldom finish a trial with a harmful choice. A GPU is all but
needed. The same command resumes, and `nas-mask worker RUN` on other nodes helps.
Usage: paper_claims.py RUN [TRIALS [STEPS]]
"""

import sys

from common import DATA, ours, say, say_hardware

from nas_mask import api

run, *given = sys.argv[1:]
trials, steps = [*given, *[400, 2000][len(given) :]]
say_hardware()
terms = ["--space", "papers", "--strategy", "random", "--trials", trials, "--trial-steps", steps]
_, seconds = ours("search", DATA / "masks-voc", "--out", run, *terms)
effects = api.effects(run)
say(trials=effects.trials, steps=int(steps), seconds=seconds)
print(effects.claims_table().to_markdown(), effects.table().to_markdown(), sep="\n")
