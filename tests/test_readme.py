"""The commands that a newcomer types, in their order, with the lengths cut."""

import re
import shlex
import shutil

import pytest
from helpers import ROOT, cli_here

SHORTER = {
    "search": ["--trials", 2, "--trial-steps", 8],
    # Whether one of two trials is within the README's limit depends on the machine and its load.
    "finalize": ["--steps", 8, "--max-latency", 10_000],
    "compare": ["--steps", 1, "--seeds", 1, "--rates", 1, "--references", "db-yolo"],
}


def run_commands_of(text):
    lines = re.findall(r"^(?:step )?nas-mask (.*)", text, re.MULTILINE)
    commands = [shlex.split(line, comments=True) for line in lines]
    for name, *arguments in commands:
        cli_here(name, *arguments, *SHORTER.get(name, []))
    return [name for name, *_ in commands]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    pytest.importorskip("ncnn")
    monkeypatch.chdir(tmp_path)


def test_the_readme_leads_from_a_dataset_to_a_running_export(faces, tmp_path):
    (tmp_path / "DATA").symlink_to(faces)
    shutil.copy(faces / "images/test/test_000.jpg", "photo.jpg")
    ran = run_commands_of((ROOT / "README.md").read_text())
    assert {"search", "finalize", "compare", "export", "predict"} <= set(ran)
    for made in ("runs/a/report.html", "shipped/model.ncnn.bin", "seen/photo.jpg"):
        assert (tmp_path / made).stat().st_size


def test_the_demo_script(tmp_path):
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    run_commands_of((ROOT / "scripts/demo").read_text().replace("$run", "demo-run"))
    assert "Reference check" in (tmp_path / "demo-run/report.html").read_text()
    assert (tmp_path / "demo-run/shipped/model.onnx").stat().st_size


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for file, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if section:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert section in anchors, f"{page.name}: {file}#{section}"
