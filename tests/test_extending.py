"""The user's own callbacks, loggers, trainers and samplers."""

import re
import signal
import threading
from pathlib import Path

import optuna
import pytest
import torch
from helpers import ROOT, TINY, TINY_SPACE, stored_study, write_yaml
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from nas_mask import api
from nas_mask.base.errors import Interrupted, UserError
from nas_mask.jobs.hooks import Hooks
from nas_mask.search.proposer import Proposer
from nas_mask.search.run import Run
from nas_mask.search.space import Space
from nas_mask.search.space_files import load_space
from nas_mask.training.spec import TrainSpec

SMALLEST = api.Architecture.parse(TINY)


@pytest.fixture
def example(faces, tiny_space, tmp_path, monkeypatch):
    """Runs a section's code on a smaller network and dataset."""
    monkeypatch.chdir(tmp_path)

    def run(title):
        section = (ROOT / "docs/extending.md").read_text().split(f"## {title}\n")[1]
        code = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
        code = code.replace('"demo"', repr(str(faces))).replace('"nano"', "SMALLEST")
        code = code.replace(
            "trials=6, trial_steps=100", f"trials=4, trial_steps=2, space={str(tiny_space)!r}"
        )
        exec(code, names := {"SMALLEST": SMALLEST, "__name__": "__main__"})
        return names

    return run


def test_the_docs_callback_and_logger(example, tmp_path, capsys):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    example("Callbacks and loggers")
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    steps = [int(step) for step, _ in printed]
    assert len(steps) >= 4 and steps == list(range(20, steps[-1] + 1, 20))
    logged = events.EventAccumulator(str(tmp_path / "logs/lightning_logs/version_0")).Reload()
    assert [(e.step, e.value) for e in logged.Scalars("val/map")] == [
        (int(step), pytest.approx(float(score))) for step, score in printed
    ]
    assert logged.Scalars("train/loss")[0].step == 1


def test_the_docs_trainer_gives_the_weights_that_train_gives(example, faces, tmp_path):
    names = example("Your own Trainer")
    assert names["module"].trainer.global_step == 200 and isinstance(names["network"], api.Network)
    wanted = api.train(SMALLEST, faces, tmp_path / "ours", steps=200)
    torch.testing.assert_close(
        names["network"].state_dict(), api.load_network(wanted.checkpoint).state_dict()
    )
    assert api.evaluate("model.ckpt", faces).map == pytest.approx(wanted.map, abs=1e-4)


def test_the_docs_sampler(example, tmp_path, monkeypatch):
    heard = []
    monkeypatch.setattr(
        optuna.samplers.NSGAIISampler, "after_trial", lambda *given: heard.append(given[-1])
    )
    assert example("Samplers")["front"]
    scores = {record.result.accuracy.map for record in Run(tmp_path / "runs/nsga").records()}
    assert heard and {values[0] for values in heard if values} <= scores
    assert len(stored_study(tmp_path / "runs/nsga").get_trials()) > len(Run("runs/nsga").records())


@pytest.mark.quick
def test_lightnings_own_checkpoints_resume_a_module(faces, tmp_path):
    def fit(folder, resume=None):
        module = api.lightning_module(SMALLEST, faces, steps=8)
        saver = ModelCheckpoint(tmp_path / folder, "{step}", every_n_train_steps=4, save_top_k=-1)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        Trainer(max_epochs=1, callbacks=[saver], **quiet).fit(module, ckpt_path=resume)
        return module.learner.averaged.state_dict()

    torch.testing.assert_close(fit("a"), fit("b", tmp_path / "a/step=4.ckpt"), rtol=0, atol=0)


@pytest.mark.quick
def test_global_step_counts_through_a_resume_and_a_callback_can_stop(faces, tmp_path):
    class Counting(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            seen.append(trainer.global_step)
            if seen == [1, 2, 3]:
                signal.raise_signal(signal.SIGTERM)

    seen = []
    with pytest.raises(Interrupted):
        api.train(SMALLEST, faces, tmp_path, steps=50, callbacks=Counting())
    never_better = EarlyStopping("val/map", min_delta=2, patience=1, mode="max")
    result = api.train(SMALLEST, faces, tmp_path, steps=50, callbacks=[Counting(), never_better])
    assert result.steps == 10 and seen == [1, 2, 3, *range(5, 11)]  # it was saved after step 4


def test_every_trial_and_finalist_gets_copies_of_callbacks_and_a_log_of_its_own(
    run, faces, tiny_space, tmp_path
):
    class Noting(Callback):  # a local class, as in a script or a notebook
        def on_validation_end(self, trainer, module):
            note = f"{trainer.global_step} {module.splits['val']}"
            Path(trainer.default_root_dir, "note.txt").write_text(note)

    hooks = {"callbacks": Noting(), "loggers": CSVLogger(tmp_path, "logs")}
    api.search(faces, run, trials=8, **hooks)
    (finalist,) = api.finalize(run, trial=0, steps=3, **hooks)
    notes = {str(path.parent.relative_to(run)): path.read_text() for path in run.rglob("note.txt")}
    assert (notes["trials/0006"], notes["trials/0007"]) == ("60 selection", "60 selection")
    assert finalist.split == "test"
    assert Path(finalist.checkpoint).with_name("note.txt").read_text() == "3 val"
    assert all(
        "val/map" in (tmp_path / "logs" / name / "metrics.csv").read_text() for name in notes
    )


def test_hooks_that_cannot_serve_are_refused(faces, tmp_path):
    with pytest.raises(UserError, match="not an instance of Lightning's Callback"):
        api.train(SMALLEST, faces, tmp_path / "a", steps=1, callbacks=[print])
    held = Callback()
    held.lock = threading.Lock()
    with pytest.raises(UserError, match="give a function"):
        Hooks(held).pack()
    with pytest.raises(UserError, match="Optuna sampler"):
        api.search(faces, tmp_path / "b", sampler="tpe")


@pytest.mark.quick
def test_ordered_axes_are_ordered():
    space = load_space({"extends": "default", "axes": {"size": [320, "448x128", 192]}})
    assert space.ranked("size") == ["192", "448x128", "320"]
    assert space.ranked("widths")[0] == "32, 48, 64" and space.ranked("heads") == ["3", "4"]
    assert space.ranked("block") is space.ranked("stem") is None


@pytest.mark.quick
@pytest.mark.parametrize(
    "name", ["BruteForceSampler", "GPSampler", "NSGAIIISampler", "QMCSampler", "TPESampler"]
)
def test_samplers_exhaust_a_small_space_without_repeats(name, faces, tmp_path):
    axes = {"neck_widths": [32, 8, 16], "activation": ["relu", "silu"]}
    file = write_yaml(tmp_path / "s.yaml", TINY_SPACE | {"axes": axes})
    api.search(faces, tmp_path / "run", space=file, init_only=True)
    run, sampler = Run(tmp_path / "run"), getattr(optuna.samplers, name)(seed=0)
    space = Space.parse(run.experiment.space)
    proposer = Proposer(run, space, lambda own: TrainSpec.of(*space.design(own)), [], sampler)
    *proposed, last = (proposer.propose(number) for number in range(7))
    assert last is None and len({tuple(own.values()) for own in proposed}) == 6
    asked = proposer._study.trials[0]
    assert asked.distributions["neck_widths"] == optuna.distributions.IntDistribution(0, 2)
    assert proposed[0]["neck_widths"] == ["8", "16", "32"][asked.params["neck_widths"]]
