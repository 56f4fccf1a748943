"""A real Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

import services
from playwright.sync_api import sync_playwright

LAPTOP = {"viewport": {"width": 1366, "height": 768}}
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}


@contextmanager
def opened(path, device=LAPTOP):
    """The page, which must raise no error and ask for nothing from the network."""
    if not (chromium := shutil.which("chromium")):
        services.missing("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page, faults = browser.new_context(offline=True, **device).new_page(), []
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda own: own.url.startswith("http") and faults.append(own.url))
        page.goto(path.as_uri())
        yield page
        assert not faults


def cells(page, selector):
    return page.eval_on_selector_all(
        f"{selector} tr", "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


def point(page, plot, text):
    """Where on the screen a plot has drawn the point that it calls `text`."""
    marks = page.locator(plot).evaluate(
        "plot => plot.marks.map(m => [m.point.text, m.left, m.top])"
    )
    (left, top), box = (
        next(own[1:] for own in marks if own[0] == text),
        page.locator(f"{plot} svg").bounding_box(),
    )
    return box["x"] + left, box["y"] + top
