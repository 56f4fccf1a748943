"""No command replaces or deletes a file that nas-mask did not write, or that was edited."""

import random

import pytest
from helpers import TINY, how_many, photo, put

from nas_mask import api
from nas_mask.base.errors import UserError

SMALLEST = api.Architecture.parse(TINY)
WORK = ["dataset.npz", "job.json", "run.json"]
# What each command writes into its folder.
NAMES = {
    "train": [
        *WORK,
        "architecture.yaml",
        "metrics.csv",
        "model.ckpt",
        "result.json",
        "state.ckpt",
        "log.txt",
    ],
    "search": [
        *WORK,
        "report.html",
        "budget.json",
        "journal.log",
        "lock",
        "comparison.json",
        "trials/0000/job.json",
        "timings/onnx-cpu.json",
    ],
    "ablate": ["dataset.npz", "ablation.json", "lock", "trainings/a/job.json"],
    "export": ["model.onnx", "MODEL_CARD.md", "example.py"],
    "predict": ["detections.json", "val_000.jpg"],
    "sheet": ["sheet.jpg"],
    "predictions": ["found.json"],
    "errors": ["errors.html"],
    "csv": ["front.csv"],
    "plot": ["front.png"],
}
EVERY_NAME = sorted({name for names in NAMES.values() for name in names})


@pytest.fixture
def commands(trained, faces, tiny_space, finished_run):
    model, search = trained.checkpoint, {"space": tiny_space, "trials": 1, "trial_steps": 1}
    return {
        "train": lambda out: api.train(SMALLEST, faces, out, steps=1),
        "search": lambda out: api.search(faces, out, strategy="tpe", **search),
        "ablate": lambda out: api.ablate("db-yolo", faces, out, steps=1, size=64, time="1s"),
        "export": lambda out: api.export(model, out),
        "predict": lambda out: api.predict(model, faces / "images/val/val_000.jpg", out),
        "sheet": lambda out: api.data(faces, size=64, sheet=out / "sheet.jpg"),
        "predictions": lambda out: api.evaluate(model, faces, predictions=out / "found.json"),
        "errors": lambda out: api.evaluate(model, faces, report=out / "errors.html"),
        "csv": lambda out: api.front(finished_run, csv=out / "front.csv"),
        "plot": lambda out: api.front(finished_run, plot=out / "front.png"),
    }


def plant(folder, names, generator):
    for name in names:
        put(folder / name, photo(1) if name.endswith(".jpg") else generator.randbytes(20).hex())
    return {name: (folder / name).read_bytes() for name in names}


def unchanged(folder, planted):
    return all((folder / name).read_bytes() == content for name, content in planted.items())


@pytest.mark.parametrize("seed", range(how_many(1, 10)))
@pytest.mark.parametrize("command", NAMES)
def test_foreign_files_with_our_names_are_left_as_they_are(command, seed, commands, tmp_path):
    generator = random.Random(f"{command} {seed}")
    others = [name for name in EVERY_NAME if name not in NAMES[command] and "/" not in name]
    for number, name in enumerate(NAMES[command]):
        out = tmp_path / str(number)
        planted = plant(out, [name, *generator.sample(others, 3)], generator)
        with pytest.raises(UserError, match=str(out)):
            commands[command](out)
        visible = [path for path in out.rglob("[!.]*") if path.is_file()]
        assert unchanged(out, planted) and len(visible) == len(planted), name
    planted = plant(tmp_path / "beside", others, generator)
    if command == "ablate":  # it has set up and begun by the time that its second runs out
        with pytest.raises(UserError, match="time ran out"):
            commands[command](tmp_path / "beside")
    else:
        commands[command](tmp_path / "beside")
    assert unchanged(tmp_path / "beside", planted)


def test_a_trainings_edited_files_and_its_input_architecture_are_kept(faces, tmp_path):
    mine = put(tmp_path / "a/architecture.yaml", "# my notes\nextends: nano\nsize: 64\n")
    with pytest.raises(UserError, match=r"architecture\.yaml"):
        api.train(mine, faces, tmp_path / "a", steps=1)
    out = tmp_path / "b"
    api.train(mine, faces, out, steps=1)
    notes = put(out / "architecture.yaml", "# notes\n" + (out / "architecture.yaml").read_text())
    api.train(notes, faces, out, steps=2)
    assert "# notes" in notes.read_text() and "# my notes" in mine.read_text()
    put(out / "metrics.csv", "edited")
    with pytest.raises(UserError, match=r"metrics\.csv: has changed"):
        api.train(notes, faces, out, steps=3)
    assert api.train(notes, faces, out, steps=2).steps == 2


def test_an_edited_report_stops_a_runs_commands_before_any_work(run, faces):
    put(run / "report.html", "edited")
    before = sorted(run.rglob("*"))
    for command in (
        lambda: api.search(faces, run, trials=7),
        lambda: api.worker(run),
        lambda: api.finalize(run, steps=1),
        lambda: api.compare(run, steps=1),
        lambda: api.report(run),
    ):
        with pytest.raises(UserError, match=r"report\.html: has changed"):
            command()
    assert sorted(run.rglob("*")) == before and (run / "report.html").read_text() == "edited"
