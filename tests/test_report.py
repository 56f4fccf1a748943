"""The report, in a real browser."""

import shlex
import shutil
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest
from browser import PHONE, cells, opened, point
from helpers import how_many, json_here
from playwright.sync_api import expect
from synthetic import fill_run

from nas_mask import api
from nas_mask.analysis.report import write_report
from nas_mask.base.errors import UserError
from nas_mask.metrics.stored import DETECTIONS_FILE
from nas_mask.search.run import Run

MARKUP = "<b id='injected'>&</script>"


def listed(page):
    return [int(row[1]) for row in cells(page, "#models tbody")]


def test_a_chosen_model_shows_the_weights_that_its_command_exports(run, tmp_path, monkeypatch):
    monkeypatch.chdir(run.parent)
    first, second, gone = sorted(api.front("run", all=True), key=lambda entry: -entry.map)[:3]
    (finalist,) = api.finalize("run", trial=second.trial, steps=70, device="cpu")
    Path(gone.checkpoint).unlink()
    log = Path(second.checkpoint).with_name("metrics.csv")  # too short to have been scored midway
    header, *rows = log.read_text().splitlines()
    log.write_text("\n".join([header, "20,0.3,1,1,1,0.25,0.125", rows[-1]]))
    with opened(api.report("run").absolute()) as page:
        expect(page.locator("#chosen-title")).to_have_text(f"Trial {second.trial}")
        expect(page.locator("#chosen-weights")).to_contain_text("finalized weights of 70 steps")
        scores = [f"{finalist.map50:.3f}", f"{finalist.map:.3f}"]
        assert cells(page, "#chosen-scores")[1] == ["finalized (exported)", "70", "test", *scores]
        expect(page.locator("#errors-summary")).to_contain_text(f"test split: mAP50 {scores[0]}")
        curve = page.evaluate("byId('validation').marks.map(({point}) => [point.x, point.y])")
        assert curve[-2:] == [[20, 0.125], [60, round(second.map, 4)]]
        assert "batch: 4" in page.text_content("#chosen-recipe")
        command = shlex.split(page.text_content("#chosen-command"))

        page.check("#show-all")
        page.get_by_label(f"Show trial {first.trial}").check()
        expect(page.locator("#errors-summary")).to_contain_text(f"mAP50-95 {first.map:.3f}")
        dataset = Run(run).searched
        counts = dataset.class_counts(dataset.split("selection"))
        boxes = {row[0]: int(row[1]) for row in cells(page, "#by-class")[1:]}
        assert boxes == dict(zip(dataset.classes, counts, strict=True))
        assert {row[0]: sum(map(int, row[1:])) for row in cells(page, "#matrix")[1:-1]} == boxes
        page.select_option("#error-class", label=(weakest := next(iter(boxes))))
        captions = page.locator("#mistakes figure:has(image):has(rect.labelled) figcaption")
        assert captions.count() and all(weakest in text for text in captions.all_text_contents())

        page.get_by_label(f"Compare with trial {second.trial}").check()
        expect(page.locator("#gap")).to_contain_text(f"leads by {first.map - second.map:.3f}")
        expect(page.locator("#gap")).to_contain_text("noise")
        differing = {axis for axis, own in first.choices.items() if own != second.choices[axis]}
        assert {row[0] for row in cells(page, "#differences")} & set(first.choices) == differing

        page.get_by_label(f"Show trial {gone.trial}").check()
        assert page.text_content("#chosen-command").startswith("nas-mask finalize")
        expect(page.locator("#errors")).to_be_hidden()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    shipped = json_here(*command[1:])["onnx"]
    assert shipped["steps"] == 70 and (elsewhere / "shipped/model.onnx").exists()


@pytest.fixture(scope="module")
def large(finished_run, tmp_path_factory):
    run = shutil.copytree(finished_run, tmp_path_factory.mktemp("large") / "run")
    replace(Run(run).dataset, classes=(MARKUP, "b", "c")).save(run / "dataset.npz")
    fill_run(run, how_many(150, 5000), class_name=MARKUP, failure=MARKUP)
    trials = api.front(run, all=True)
    return write_report(Run(run), trials=[0], seconds=0), trials


def test_many_trials_can_be_filtered_sorted_and_walked_by_keyboard(large):
    path, trials = large
    assert path.stat().st_size < 15 * 10**6
    with opened(path) as page:
        assert set(listed(page)) == {own.trial for own in trials if own.on_front} | {0}
        fastest = max(trials, key=lambda own: own.fps)
        assert cells(page, "#models tbody")[0][5] == f"{fastest.fps:,.1f}"
        page.check("#show-all")
        page.evaluate("byId('models-scroll').scrollTop = 500")
        page.get_by_role("button", name="mAP50-95").press("Enter")
        best = sorted(trials, key=lambda own: -own.map)
        assert listed(page) == [own.trial for own in best[:100]]
        assert page.evaluate("byId('models-scroll').scrollTop") == 0
        assert page.locator("#models tr.front").count() == sum(own.on_front for own in best[:100])

        page.fill("[name=fps]", "500")
        page.fill("[name=params]", "16")
        page.fill("[name=map]", "0.3")
        page.click("#filters summary")
        page.get_by_label("activation").select_option("silu")
        passing = [
            own.trial
            for own in best
            if own.fps >= 500 and own.params <= 16_000 and own.map >= 0.3
            if own.choices["activation"] == "silu"
        ]
        expect(page.locator("#passing")).to_have_text(f"{len(passing):,} of {len(trials):,} trials")
        assert page.evaluate("byId('by-params').marks.length") == len(passing)
        page.get_by_label(f"Show trial {passing[0]}", exact=True).press("Space")
        page.keyboard.press("ArrowDown")
        page.keyboard.press("ArrowDown")
        page.reload()
        assert listed(page) == passing[:100]
        expect(page.locator("#chosen-title")).to_have_text(f"Trial {passing[2]}")


def test_a_click_shows_at_once_and_labels_and_users_text_stay_apart(large):
    with opened(large[0]) as page:
        last = max(own.trial for own in large[1] if own.on_front)
        page.mouse.click(*(place := point(page, "#by-fps", f"trial {last}:")))
        expect(page.locator("#bar-text")).to_contain_text(f"Trial {last}:")
        expect(page.locator("#bar-text")).to_be_in_viewport()
        ring = page.locator("#by-fps .frame").bounding_box()
        assert (ring["x"] + 10, ring["y"] + 10) == pytest.approx(place, abs=1.5)
        labels = page.locator("#by-fps .label").all()
        assert len(labels) > 2
        for a, b in combinations([label.bounding_box() for label in labels], 2):
            sides = [("x", "width"), ("y", "height")]
            assert any(a[at] + a[to] <= b[at] or b[at] + b[to] <= a[at] for at, to in sides)
        page.mouse.move(place[0] - 12, place[1] - 12)
        page.mouse.down()
        page.mouse.move(place[0] + 12, place[1] + 12)
        page.mouse.up()
        assert 0 < page.evaluate("byId('by-fps').marks.length") < len(large[1]) / 2
        page.get_by_role("button", name="Zoom out").click()
        assert page.evaluate("byId('by-fps').marks.length") == len(large[1])

        page.evaluate("location.hash = 'trial=0'")
        expect(page.locator("#by-class")).to_contain_text(MARKUP)
        expect(page.locator("#curves .legend")).to_contain_text(MARKUP)
        assert MARKUP in page.text_content("li") and not page.query_selector("#injected")
        assert cells(page, "#effects")[1][:3] == ["activation", "silu", "helps"]


def test_on_a_phone_it_fits_and_a_swipe_scrolls(large):
    with opened(large[0], PHONE) as page:
        page.evaluate("location.hash = 'trial=0&rival=1'")
        assert page.evaluate("[document.documentElement.scrollWidth, innerWidth]") == [375, 375]
        page.locator("#by-fps").evaluate("plot => plot.scrollIntoView({block: 'center'})")
        last = max(own.trial for own in large[1] if own.on_front)
        page.touchscreen.tap(*point(page, "#by-fps", f"trial {last}:"))
        expect(page.locator("#bar-text")).to_contain_text(f"Trial {last}:")
        top, (x, y) = page.evaluate("scrollY"), (200, 400)
        touch = page.context.new_cdp_session(page)
        for step, kind in enumerate(["touchStart", *["touchMove"] * 5, "touchEnd"]):
            points = [{"x": x + 5 * step, "y": y - 25 * step}] * (kind != "touchEnd")
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_timeout(300)
        assert page.evaluate("scrollY") > top + 50 and not page.evaluate("byId('by-fps').zoom")


def test_photographs_can_be_left_out_and_an_edited_page_is_kept(run, tmp_path):
    jpeg = '"/9j/'  # how one starts, in base64
    assert jpeg in (run / "report.html").read_text()
    json_here("report", run, "--no-photos", "--out", tmp_path / "sent.html")
    assert jpeg not in (tmp_path / "sent.html").read_text()
    (run / "report.html").write_text("my notes")
    with pytest.raises(UserError, match=r"report\.html"):
        api.report(run)
    assert (run / "report.html").read_text() == "my notes"


def test_a_run_without_trials_or_images_has_a_report(faces, tiny_space, run, tmp_path):
    api.search(faces, tmp_path / "new", space=tiny_space, init_only=True)
    assert "No model has finished" in api.report(tmp_path / "new").read_text()
    replace(Run(run).dataset, root=tmp_path / "gone").save(run / "dataset.npz")
    Run(run).update({"data": str(tmp_path / "gone")})
    assert "Photographs are missing" in api.report(run).read_text()
    for stored in run.rglob(DETECTIONS_FILE):
        stored.unlink()
    with opened(api.report(run)) as page:
        expect(page.locator("#no-errors-cause")).to_contain_text("None can be shown")
    page = api.report(run, data=faces).read_text()
    assert '"/9j/' in page and f"export {run} --data {faces} --out" in page
