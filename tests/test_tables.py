"""Data out: tables, DataFrames and figures."""

import csv
import re
import shutil
from xml.etree import ElementTree

import pytest
from helpers import cli_here, json_here
from markdown_it import MarkdownIt

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.base.tables import Column, Table
from nas_mask.search.run import Run

NAMES = ["=1+1", 'a,"b"', r"\input{x} 5% & $_#^~", "[a](b) | <i>*c*</i> `d`", "[1cm]", "two\nlines"]
TABLE = Table(
    [Column("name", "Name"), Column("gain", "Gain", "+.3f")],
    [{"name": name, "gain": -0.12345, "more": 1} for name in NAMES],
    "95 % <b>",
)
SHOWN = [[" ".join(name.split()), "-0.123"] for name in NAMES]


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.quick
def test_text_stays_text_in_every_format(tmp_path):
    TABLE.write(tmp_path / "a.csv")
    rows = read_csv(tmp_path / "a.csv")
    assert [row["name"] for row in rows] == ["'=1+1", *NAMES[1:]]
    assert (rows[0]["gain"], rows[0]["more"]) == ("-0.12345", "1")
    for page in (
        MarkdownIt("gfm-like", {"linkify": False}).render(TABLE.to_markdown()),
        TABLE._repr_html_(),
    ):
        root = ElementTree.fromstring(f"<div>{page}</div>")
        assert [[cell.text for cell in row] for row in root.iter("tr")][1:] == SHOWN
        assert root.find(".//p").text == TABLE.caption
    body = TABLE.to_latex().split("\\midrule\n")[1].split("\\bottomrule")[0].splitlines()
    assert body[2] == (
        r"\textbackslash{}input\{x\} 5\% \& \$\_\#\textasciicircum{}\textasciitilde{} & $-$0.123 \\"
    )
    assert body[4].startswith("{[}1cm{]}") and len(body) == len(NAMES)


def test_every_trial_as_json_csv_and_a_dataframe(run, tmp_path):
    listed = json_here("front", run, "--all", "--csv", tmp_path / "all.csv")
    front = api.front(run)
    assert isinstance(front, list) and f"{front[0].map:.3f}" in front._repr_html_()
    assert "trials.complete</td><td>6<" in api.status(run)._repr_html_()
    assert [own["trial"] for own in listed] == list(range(6))
    assert {own["trial"] for own in listed if own["on_front"]} == {own.trial for own in front}
    frame = api.front(run, all=True).to_pandas()
    for own, row, (_, held) in zip(
        listed, read_csv(tmp_path / "all.csv"), frame.iterrows(), strict=True
    ):
        scores = [scores["map"] for scores in own["per_class"].values()]
        assert sum(scores) / len(scores) == pytest.approx(own["map"])
        assert (
            float(row["per_class.mask.map"])
            == held["per_class.mask.map"]
            == own["per_class"]["mask"]["map"]
        )
        assert row["choices.depths"] == held["choices.depths"] == own["choices"]["depths"]


def test_a_starting_point_is_named(run):
    opened, trials = Run(run), api.front(run, all=True)
    space, chosen = opened.experiment.space, trials[3].choices
    point = {axis: own for axis, own in chosen.items() if own != next(iter(space["axes"][axis]))}
    opened.update({"space": space | {"start": {"mine": point}}})
    named = [own.start for own in api.front(run, all=True)]
    assert named == ["mine" if own.choices == chosen else None for own in trials]


def test_a_papers_tables_and_figures(run, tmp_path):
    api.report(run, tables=tmp_path / "paper")
    written = {path.name for path in (tmp_path / "paper").iterdir()}
    assert {
        f"{a}.{b}" for a in ("front", "trials", "effects") for b in ("csv", "md", "tex")
    } < written
    effects = api.effects(run).to_pandas()
    assert [row["choice"] for row in read_csv(tmp_path / "paper/effects.csv")] == list(
        effects.choice
    )
    assert "equal latency" in cli_here("effects", run)[0]
    figure = (tmp_path / "paper/front.pdf").read_bytes()
    assert b"/FontFile2" in figure and not re.search(rb"/Subtype /(Type3|Image)", figure)


def test_runs_share_a_plot(run, tmp_path):
    other = shutil.copytree(run, tmp_path / "_other $x$")
    api.front(run, plot=tmp_path / "both.svg", beside=other)
    assert {"run", other.name} < set(
        re.findall("<!-- (.*) -->", (tmp_path / "both.svg").read_text())
    )
    api.front(run, plot=tmp_path / "one.png")
    assert (tmp_path / "one.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["mine.csv", "mine.png", "paper/effects.tex"])
def test_no_file_of_the_users_is_replaced(name, run, tmp_path):
    (tmp_path / "paper").mkdir()
    (tmp_path / name).write_text("mine")
    outputs = {"csv": tmp_path / "mine.csv", "plot": tmp_path / "mine.png"}
    with pytest.raises(UserError, match=name):
        api.report(run, tables=tmp_path / "paper") if "/" in name else api.front(run, **outputs)
    assert [path.read_text() for path in (*tmp_path.glob("mine.*"), *tmp_path.glob("paper/*"))] == [
        "mine"
    ]
