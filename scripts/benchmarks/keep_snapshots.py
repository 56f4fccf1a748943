"""A plugin under which each trial keeps its state at the steps where a rung could end.

It costs a trial about 40 ms, and lets record_curves.py score a finished search's learning curves.
"""

import torch

from nas_mask.training.module import DetectorTraining

STEPS = (64, 128, 256, 512)
end_step = DetectorTraining.on_train_batch_end


def end_step_and_keep(self, *arguments):
    end_step(self, *arguments)
    if (step := self.position.step) in STEPS:
        state = {"learner": self._learner.state_dict(), "position": vars(self.position)}
        torch.save(state, self._task.folder / f"step-{step}.pt")


DetectorTraining.on_train_batch_end = end_step_and_keep
