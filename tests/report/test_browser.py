"""The report, in a real browser."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")]


def test_the_report_works_alone(lab):
    figure = {"metric": "accuracy", "layer": "last"}
    claim = {"claim": "It learns", "figure": figure, "expect": "higher", "than": 0.5}
    lab.run(lab.write({"grid": {"train.objective": ["standard", "aligned"]}, "claims": [claim]}), report=True)
    alone = shutil.copy(lab.results.study("study") / "report.html", lab.folder)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page(
            viewport={"width": 1800, "height": 900}
        )
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)

        page.goto((lab.folder / alone).as_uri())
        expect(page.get_by_text("accuracy at the first layer").first).to_be_visible()
        expect(page.locator(".claim").get_by_text("one seed gives no interval")).to_be_visible()
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert len(widths) >= 6
        assert min(widths) > 0
