"""`eval`: its threshold, its cap and its files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import photo, put
from runtimes import lively_model

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.deploy.detector import Detector
from nas_mask.models.checkpoint import Model


def test_precision_and_recall_are_at_the_models_own_threshold(trained, faces, dataset, tmp_path):
    model = Model.load(Path(trained.checkpoint))
    replace(model, signature=model.signature.replace(threshold=0.7)).save(tmp_path / "strict.ckpt")
    own = api.evaluate(tmp_path / "strict.ckpt", faces)
    asked, lax = (api.evaluate(trained.checkpoint, faces, threshold=t) for t in (0.7, 0.05))
    assert own.threshold == 0.7 and own == asked
    assert own.map == lax.map and own.recall < lax.recall and own.precision > lax.precision


def test_predictions_replace_only_earlier_predictions(trained, faces, tmp_path):
    for _ in range(2):
        api.evaluate(trained.checkpoint, faces, predictions=tmp_path / "found.json")
    for path in (put(tmp_path / "found.json", "edited"), put(tmp_path / "labels.json", "edited")):
        with pytest.raises(UserError, match=path.name):
            api.evaluate(tmp_path / "never loaded.onnx", faces, predictions=path)
        assert path.read_text() == "edited"


def test_a_perfect_detector_scores_1_on_2000_boxes_in_an_image(tmp_path):
    """Each of the coarse cells holds an object, and the model says just that."""
    model = lively_model(size="512x256", head="anchor_free")
    coarse, fine = (head.prediction for head in model.network.neck.heads)
    side = np.log(6 / model.signature.priors[1][0])
    for layer, biases in ((fine, [0, 0, 0, 0, -20, -20]), (coarse, [0, 0, side, side, 3, -5])):
        layer.weight.data.zero_()
        layer.bias.data.copy_(layer.bias.new_tensor(biases))
    model.save(tmp_path / "model.ckpt")
    rows = [
        f"0 {(x + 0.5) / 64} {(y + 0.5) / 32} {6 / 512} {6 / 256}" for x, y in np.ndindex(64, 32)
    ]
    for seed, split in enumerate(("train", "val")):
        put(tmp_path / f"data/images/{split}/{seed}.png", photo(seed, 512, 256))
        put(tmp_path / f"data/labels/{split}/{seed}.txt", "\n".join(rows))
    put(tmp_path / "data/data.yaml", "train: images/train\nval: images/val\nnames: [a, b]")
    assert api.evaluate(tmp_path / "model.ckpt", tmp_path / "data").map == pytest.approx(1)
    shipped = api.export(tmp_path / "model.ckpt", tmp_path / "out", data=tmp_path / "data")["onnx"]
    assert shipped.map == pytest.approx(1)
    assert len(Detector.load(shipped.path)(photo(0, 512, 256)).scores) == 2048
