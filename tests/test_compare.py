import shutil
from pathlib import Path

import numpy as np
import pytest
from browser import cells, opened, point
from helpers import cli_here
from runtimes import write_yolo
from synthetic import finding, measured

from nas_mask import api
from nas_mask.analysis.contest import Contest, Length
from nas_mask.analysis.reference_check import meets, paper_terms
from nas_mask.analysis.results import load_comparison
from nas_mask.analysis.verdicts import judge
from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json, write_json
from nas_mask.cli.tables import compare as tables
from nas_mask.jobs.job import Job, Result
from nas_mask.search.run import EVERY_JOB, SEARCH_JOBS, Run
from nas_mask.search.scheduler import SearchScheduler
from nas_mask.search.space import Space


@pytest.mark.parametrize(
    ("low", "high", "speedup", "params_ratio", "verdict"),
    [
        (0.02, 0.06, 3, 0.2, "dominates"),
        (-0.005, 0.03, 3, 0.2, "dominates"),
        (0.01, 0.03, 1, 1, "dominates"),
        (-0.05, 0.05, 3, 0.2, "within noise"),
        (-0.005, 0.005, 1.02, 1, "within noise"),
        (-0.08, -0.02, 3, 0.2, "trades off"),
        (0.02, 0.06, 0.5, 1, "trades off"),
        (0.02, 0.06, 3, 2, "trades off"),
        (-0.06, -0.02, 1, 1, "is dominated"),
        (-0.03, 0.005, 0.5, 2, "is dominated"),
    ],
)
def test_verdicts(low, high, speedup, params_ratio, verdict):
    assert judge(low, high, speedup, params_ratio) == verdict


def store_comparison(folder, found):
    """As the first releases did. `found` has how many of 100 objects each seed of a model found."""
    models = []
    for name, counts in found.items():
        for seed, count in enumerate(counts):
            finding(count).save(folder / f"trainings/{name}{seed}/matches.npz")
        models.append(measured(name, fps=300 if name == "a" else 100, seeds=len(counts)).to_json())
    verdict = {"winner": "a", "reference": "b", "verdict": "dominates", "map_difference": 0.05}
    verdict |= {"low": 0.02, "high": 0.08, "speedup": 3, "params_ratio": 1}
    terms = {"split": "val", "seeds": 3, "target": "t", "device": "d", "method": "Trained."}
    write_json(
        folder / "comparison.json",
        {"models": models, "verdicts": [verdict], "passed": True} | terms,
    )


@pytest.mark.parametrize(
    ("counts", "verdict"), [((52, 55, 61), "within noise"), ((74, 75, 76), "dominates")]
)
def test_a_released_comparison_is_judged_anew(counts, verdict, tmp_path):
    store_comparison(tmp_path, {"a": counts, "b": (50, 50, 50)})
    (anew,) = load_comparison(tmp_path, "t", "d").verdicts
    assert anew.verdict == verdict and anew.high - anew.low > 0.12
    assert anew.map_difference == pytest.approx(np.mean(counts) / 100 - 0.5, abs=0.005)
    assert meets([anew], "dominates") == (verdict == "dominates") and meets([anew], "not-dominated")
    shutil.rmtree(tmp_path / "trainings")
    left = load_comparison(tmp_path, "t", "d")
    assert (len(left.models), left.verdicts, left.passed) == (2, [], None)


def test_compare_trains_on_equal_terms_resumes_and_sets_the_exit_status(run):
    options = {"references": "db-yolo", "seeds": 2, "rates": 2, "steps": 6}
    with pytest.raises(UserError, match="same command again"):
        api.compare(run, time="1s", **options)
    result = api.compare(run, **options)
    winner, reference = result.models
    assert (reference.name, reference.size, reference.params) == ("db-yolo", 64, 893_385)
    assert result.split == "test" and reference.still_improving
    assert result.verdicts[0].speedup == winner.fps / reference.fps > 1
    assert [own.name for own in result.published] == ["db-yolo"]
    jobs = {folder: Job.load(folder) for folder in run.glob("trainings/*")}
    probes = {
        job.spec.recipe["lr"]: Result.load(f).accuracy.map
        for f, job in jobs.items()
        if job.score_on == "selection"
    }
    assert len(probes) == 2 and probes[reference.lr] == max(probes.values())
    finals = [job for job in jobs.values() if job.score_on == "test"]
    assert sorted((job.spec.seed, job.steps) for job in finals) == [(0, 6), (0, 6), (1, 6), (1, 6)]
    assert all(job.spec.recipe | {"lr": 0} == finals[0].spec.recipe | {"lr": 0} for job in finals)
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]

    def plant(model, count):
        for file in model.match_files(run):
            finding(count).save(file)

    plant(winner, 20)
    plant(reference, 50)
    assert "trades off" in cli_here("compare", run, *flags, "--require", "dominates", status=1)[0]
    assert read_json(run / "comparison.json")["passed"] is False
    plant(winner, 80)
    assert api.compare(run, require="dominates", **options).passed is True
    assert set(run.glob("trainings/*")) == set(jobs)
    assert "Reference check" in (run / "report.html").read_text()


def test_the_users_own_models_get_verdicts_and_join_the_plots(run, faces, tmp_path):
    ours = Path(api.front(run)[-1].checkpoint)
    yolo = write_yolo(tmp_path / "best.onnx", [[8, 8, 40, 40, 0.9, 1]] * 2, ["bird", "No Mask"])
    with pytest.raises(UserError, match="include none of the model's"):
        api.compare(run, against=write_yolo(tmp_path / "pets.onnx", [[0] * 6] * 2, ["cat", "dog"]))
    assert not (run / "trainings").exists()
    result = api.compare(run, against=[ours, yolo], seeds=1, steps=4)
    winner, *given = result.models
    assert [own.reference for own in result.verdicts] == [own.name for own in given]
    for path, model, verdict in zip((ours, yolo), given, result.verdicts, strict=True):
        alone = api.evaluate(path, faces, split="test")
        assert (model.map, model.recall) == pytest.approx((alone.map, alone.recall))
        assert verdict.map_difference == pytest.approx(winner.map - alone.map)
        assert verdict.speedup == winner.fps / model.fps
    assert given[0].map > 0.05 and given[0].params == api.front(run)[-1].params
    assert result.verdicts[0].high < 0 and result.verdicts[1].params_ratio is None
    assert "It lacks mask, mask_incorrect" in result.method
    assert "x the FPS." in list(tables.comparison(result))[-2]
    assert "images alone" in result._repr_html_()
    api.report(run, tables=tmp_path / "paper")
    assert "best.onnx" in (tmp_path / "paper/verdicts.tex").read_text()
    api.front(run, plot=tmp_path / "front.svg")
    assert "yours, on test" in (tmp_path / "front.svg").read_text()
    with opened(run / "report.html") as page:
        assert point(page, "#by-fps", f"{yolo}:") and point(page, "#by-params", f"{ours}:")
        assert [row[2] for row in cells(page, "#verdicts")[1:]] == [
            v.verdict for v in result.verdicts
        ]


def test_a_worker_waits_for_the_trainings_that_follow_the_probes(run, monkeypatch):
    opened = Run(run)
    space, timings = Space.parse(opened.experiment.space), opened.timings("onnx-cpu")
    joined, searching = (
        SearchScheduler(opened, space, None, timings, jobs) for jobs in (EVERY_JOB, SEARCH_JOBS)
    )
    answers = []

    def ask():
        with opened.board.lock:
            answers.append((joined.is_done(), searching.is_done()))

    def between_probes_and_trainings(contest, contenders, given):
        ask()
        raise UserError("far enough")

    monkeypatch.setattr(Contest, "run", between_probes_and_trainings)
    with pytest.raises(UserError, match="far enough"):
        api.compare(run, references="db-yolo", rates=1, steps=1)
    ask()
    assert answers == [(False, True), (True, True)]


def test_compare_can_use_the_papers_own_size_and_recipe():
    contender = paper_terms("smd-yolo", Length(images=64))
    assert (
        contender.spec.architecture["size"],
        contender.spec.recipe["optimizer"],
        contender.spec.steps,
    ) == (
        416,
        "adam",
        1000,
    )


def test_ablate_has_the_papers_rows(faces, tmp_path):
    out, _ = cli_here("ablate", "db-yolo", faces, "--out", tmp_path, "--steps", 1, "--size", 64)
    assert out.split()[:4] == ["BiFPN", "EIoU", "CARAFE", "mAP50"]
    rows = read_json(tmp_path / "ablation.json")["models"]
    assert [row["name"] for row in rows] == [
        "baseline",
        "EIoU",
        "BiFPN",
        "BiFPN + EIoU",
        "BiFPN + EIoU + CARAFE",
    ]
    lines = (tmp_path / "ablation.md").read_text().splitlines()
    assert lines[0].startswith("| BiFPN | EIoU | CARAFE |") and lines[3].startswith("|  | yes |  |")
    assert rows[0]["params"] == rows[1]["params"] < rows[2]["params"] < rows[4]["params"]
