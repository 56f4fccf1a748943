"""A comparison's quicker scoring gives what the plain one does."""

import pytest
from helpers import TINY
from lightning.pytorch import Callback

from nas_mask import api
from nas_mask.data.dataset import DATASET_FILE
from nas_mask.jobs import midway, scorer
from nas_mask.jobs.hooks import Hooks
from nas_mask.jobs.job import Job, Result
from nas_mask.jobs.runner import JobRunner
from nas_mask.metrics.accuracy import score_images
from nas_mask.training.module import DetectorModule
from nas_mask.training.placement import Placement
from nas_mask.training.scoring import fixed_sample
from nas_mask.training.spec import TrainSpec


def test_scores_are_torchs_and_the_late_gain_is_the_samples(dataset, faces, tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "_FEWEST_PIXELS", 0)
    monkeypatch.setattr(scorer, "_FEWEST_PASSES", 0)
    monkeypatch.setattr(midway, "MIDWAY_IMAGES", 9)
    sample, in_torch = fixed_sample(dataset, dataset.split("val"), 9), {}

    class Oracle(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            if module.position.step in (45, 60):
                found = DetectorModule._detect(module, sample)
                in_torch[module.position.step] = score_images(dataset, sample, found).map

    dataset.save(tmp_path / DATASET_FILE)
    spec = TrainSpec.of(api.Architecture.parse(TINY), api.Recipe(batch=8), steps=60)
    Job(spec=spec, detailed=True).save(folder := tmp_path / "job")
    JobRunner(tmp_path, folder, Placement(), hooks=Hooks(Oracle())).run()
    result = Result.load(folder)
    plain = api.evaluate(folder / "model.ckpt", faces)
    assert result.accuracy.map == pytest.approx(plain.map, abs=1e-4) and plain.map > 0.005
    gain = in_torch[60] - in_torch[45]
    assert result.accuracy.map - result.midway_map == pytest.approx(gain, abs=1e-4) and gain
