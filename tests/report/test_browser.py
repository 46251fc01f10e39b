"""The report and MLflow's UI, in a real browser."""

import json
import re
import shutil
from urllib.parse import urlencode

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.tracking.test_tracking import GRID, run_and_track
from tests.watch import free_port, is_listening, started, wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")]


def test_the_report_works_alone_and_the_ui_shows_the_runs_their_curves_and_the_figures(lab):
    figure = {"metric": "accuracy", "layer": "last"}
    claim = {"claim": "It learns", "figure": figure, "expect": "higher", "than": 0.5}
    tracked = run_and_track(lab, lab.write(GRID | {"claims": [claim]}))
    alone, port = shutil.copy(lab.results.study("study") / "report.html", lab.folder), free_port()
    with started(lab, lab.command("ui", "--port", port)) as server, sync_playwright() as playwright:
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

        wait_for(lambda: is_listening(port))
        processes = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
        assert {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
        page.goto(re.search(r"study: (\S+)", server.log.read_text())[1])
        for name in ("standard", "aligned"):
            expect(page.get_by_role("link", name=name, exact=True)).to_be_visible()

        (whole,) = tracked.of_kind("study")
        query = {
            "runs": json.dumps([run.info.run_id for run in tracked.cells.values()]),
            "experiments": json.dumps([whole.info.experiment_id]),
            "metric": '"layers/test/accuracy"',
            "plot_metric_keys": '["layers/test/accuracy"]',
        }
        page.goto(f"http://127.0.0.1:{port}/#/metric?{urlencode(query)}")
        for name in ("standard", "aligned"):
            expect(page.get_by_text(f"{name} (layers/test/accuracy)")).to_be_visible()

        run = f"experiments/{whole.info.experiment_id}/runs/{whole.info.run_id}"
        page.goto(f"http://127.0.0.1:{port}/#/{run}/artifacts/figures/accuracy-test.png")
        expect(page.locator("img[src^='blob:']").first).to_be_visible()
