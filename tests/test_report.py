import csv
import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import services
from helpers import how_many
from synthetic import fill_run

from nas_mask import api
from nas_mask.analysis.effects import effects_at_like_cost, importances
from nas_mask.base.files import write_csv
from nas_mask.search.front import entries
from nas_mask.search.run import Run

MARKUP = "<b id='injected'>&</script>"


def rendered(page, folder, actions=""):
    """The page's elements after its scripts, and then `actions`, have run in Chromium."""
    if not shutil.which("chromium"):
        services.missing("chromium is not installed")
    copy = folder / "page.html"
    cleanup = "document.querySelectorAll('script').forEach((script) => script.remove());"
    copy.write_text(
        page.read_text().replace("</body>\n</html>", f"<script>{actions};{cleanup}</script>")
    )
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", f"--user-data-dir={folder}/profile", "--dump-dom"]
    flags += [f"--disable-{feature}" for feature in quiet] + ["--no-sandbox"] * (os.geteuid() == 0)
    return subprocess.run(
        ["chromium", *flags, copy], capture_output=True, text=True, timeout=120
    ).stdout


def test_the_page_draws_and_responds(run, tmp_path):
    found = sorted(entries(Run(run)), key=lambda entry: entry.params)
    actions = """
    byId('show-all').click();
    for (const _ of [1, 2]) byId('models').tHead.rows[0].cells[5].click();
    byId('models').tBodies[0].rows[0].click();
    byId('chosen-title').append(` of ${byId('models').tBodies[0].rows.length}`)"""
    page = rendered(api.report(run), tmp_path, actions)
    largest = [entry.trial for entry in found if entry.params == found[-1].params]
    assert any(
        f"Trial {n} of 6<" in page and f"--out shipped --trial {n}<" in page for n in largest
    )
    assert page.count('js-plotly-plot"') == 4
    assert page.count("data:image/jpeg") == 12
    assert 'src="http' not in page and "smd-yolo" in page


def test_many_trials_and_users_text(run, tmp_path):
    opened = Run(run)
    replace(opened.dataset, classes=(MARKUP, "b", "c")).save(run / "dataset.npz")
    fill_run(run, how_many(150, 2000), class_name=MARKUP, failure=MARKUP)
    page = rendered(api.report(run), tmp_path)
    assert 'id="injected"' not in page
    assert page.count("&lt;b id='injected'&gt;&amp;&lt;/script&gt;") >= 2
    assert page.count('js-plotly-plot"') == 5
    assert (run / "report.html").stat().st_size < 10 * 2**20


def test_the_analysis_finds_a_planted_effect(run):
    fill_run(run, 150)
    found = [entry for entry in entries(Run(run)) if entry.trial >= 6]
    shares = importances(found)
    assert max(shares, key=shares.get) == "activation"
    effects = effects_at_like_cost(found)
    assert effects["activation"][0].choice == "silu"
    assert effects["activation"][0].gain == pytest.approx(0.1 * 2 / 3, abs=0.02)
    assert sum(own.trials for own in effects["activation"]) == len(found)
    # Width raises accuracy only through cost, so at like cost it does nothing.
    assert np.abs([own.gain for own in effects["neck_widths"]]).max() < 0.025


def test_a_run_without_trials_or_images_has_a_report(faces, tiny_space, run, tmp_path):
    api.search(faces, tmp_path / "new", space=tiny_space, init_only=True)
    assert "No model has finished" in api.report(tmp_path / "new").read_text()
    replace(Run(run).dataset, root=tmp_path / "gone").save(run / "dataset.npz")
    assert "None can be shown" in api.report(run).read_text()


@pytest.mark.parametrize(("name", "start"), [("front.png", b"\x89PNG"), ("front.svg", b"<?xml")])
def test_the_front_as_a_figure(name, start, run):
    api.front(run, plot=run / name)
    assert (run / name).read_bytes().startswith(start)


def test_text_stays_text_in_csv(tmp_path):
    write_csv(tmp_path / "a.csv", ["name", "value"], [["=1+1", -2], ['a,"b"', 3]])
    with open(tmp_path / "a.csv") as file:
        assert list(csv.reader(file))[1:] == [["'=1+1", "-2"], ['a,"b"', "3"]]
