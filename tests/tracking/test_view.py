"""MLflow's UI, in a real browser."""

import re

import polars as pl
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report.test_browser import CHROMIUM, OFFLINE
from tests.tracking.test_tracking import run_and_track
from tests.watch import free_port, is_listening, started, wait_for

GRID = {"train.objective": ["standard", "aligned"], "train.weighting": ["linear", "uniform"], "seed": [0, 1]}
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")]


def test_the_link_opens_on_axes_and_summaries_and_grouping_gives_the_means_of_the_tables(lab):
    study, port = lab.write({"grid": GRID}), free_port()
    run_and_track(lab, study, report=False)
    rows = lab.table(study, "layers").filter(metric="accuracy").join(lab.table(study, "runs"), on="run").sort("layer")
    means = {
        weighting or "not used": own.group_by("layer", maintain_order=True).agg(pl.mean("value"))["value"].to_list()
        for (weighting,), own in rows.group_by("train.weighting")
    }
    with started(lab, lab.command("ui", "--port", port)) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page = browser.new_page(viewport={"width": 2200, "height": 1000})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        wait_for(lambda: is_listening(port))
        processes = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
        assert {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}

        page.goto(re.search(r"study: (\S+)", server.log.read_text())[1])
        for name in (*GRID, *(f"test/accuracy_{place}" for place in ("first", "middle", "last", "mean"))):
            expect(page.locator(".ag-header-cell").get_by_text(name, exact=True)).to_be_in_viewport()
        expect(page.get_by_text("6 matching runs")).to_be_visible()

        page.get_by_role("button", name="Group by").click()
        page.get_by_role("menuitemcheckbox", name="train.weighting").click()
        page.keyboard.press("Escape")
        for weighting, curve in means.items():
            at = page.locator(".ag-row", has_text=f"Group: {weighting}").get_attribute("row-index")
            cell = page.locator(f".ag-row[row-index='{at}'] [col-id='metrics.`test/accuracy_first`']")
            expect(cell).to_contain_text("average")
            assert float(cell.inner_text().split()[0]) == pytest.approx(curve[0])

        page.goto(f"{page.url}&compareRunsMode=CHART")
        lines = "() => document.querySelector('.js-plotly-plot')?.data?.filter(line => line.uuid && line.y?.length)"
        page.wait_for_function(f"new Set(({lines})()?.map(line => line.uuid)).size >= 3")
        drawn = {line["uuid"].rpartition(".")[2]: line["y"] for line in page.evaluate(lines)}
        assert drawn == {weighting: pytest.approx(curve) for weighting, curve in means.items()}
