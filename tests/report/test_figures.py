"""Figures that can go into a paper, and the study's `report` key."""

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib.collections import FillBetweenPolyCollection, LineCollection
from PIL import Image

from lamina.analyses.layers.figures import charts as layer_charts
from lamina.analyses.similarity.report import charts as similarity_charts
from lamina.errors import InputError
from lamina.report.canvas import line_charts, seed_lines
from lamina.report.fonts import Fonts
from lamina.report.page import save_chart
from lamina.report.style import pens_for, styled
from lamina.study.report_specs import ReportSpec
from lamina.study.schema.report import Report
from tests.report.kit import COLUMNS, METHODS, lay_out, made_up_tables, overviews

GRID = {
    (model, objective, weighting, seed): [start + seed / 50, 0.9, last + seed / 500]
    for model in ("small", "large")
    for objective, weighting, start, last in [
        ("standard", None, 0.2, 0.95),
        ("aligned", "linear", 0.7, 0.948),
        ("aligned", "uniform", 0.8, 0.941),
    ]
    for seed in (0, 1)
}
STUDY = {"grid": {"train.objective": ["standard", "aligned"], "train.lr": [0.001, 0.01], "seed": [0, 1]}}


def drawn(tables, charts=layer_charts, **look):
    with styled(Report(**look)):
        return {chart.name: chart for chart in charts(tables, lay_out(tables["runs"], METHODS, **look))}


def legend_of(chart):
    return [text.get_text() for text in chart.figure.legends[0].get_texts()]


@pytest.mark.parametrize("count", [3, 8, 40])
def test_series_stay_apart_without_colour(count):
    with styled(Report()):
        pens = pens_for(count)
    assert len({(pen.marker, pen.dashes) for pen in pens}) == len({pen.colour for pen in pens}) == count


def test_the_last_layer_is_shown_again_where_its_gap_is_too_small_to_read():
    panel = drawn(made_up_tables(GRID))["accuracy-test"].figure.axes[0]
    assert len({line.get_marker() for line in panel.lines}) == 3
    (strip,) = panel.child_axes
    assert [line.get_ydata()[0] for line in strip.lines] == pytest.approx([0.951, 0.949, 0.942])
    assert np.ptp(strip.get_ylim()) < 0.02
    wide = {("small", "standard", None, 0): [0.2, 0.5], ("small", "aligned", "linear", 0): [0.3, 0.9]}
    assert not drawn(made_up_tables(wide))["accuracy-test"].figure.axes[0].child_axes


def test_a_range_over_seeds_and_an_interval_over_samples_are_drawn_and_named_differently():
    tables = made_up_tables({cell: row for cell, row in GRID.items() if cell[1] == "standard" or cell[3] == 0})
    tables["layers"] = tables["layers"].with_columns(low=pl.col("value") - 0.03, high=pl.col("value") + 0.03)
    chart = drawn(tables)["accuracy-test"]
    shade, whiskers, _ = chart.figure.axes[0].collections
    assert isinstance(shade, FillBetweenPolyCollection)
    assert {round(y, 6) for x, y in shade.get_paths()[0].vertices if x == 1} == {0.2, 0.22}
    assert isinstance(whiskers, LineCollection)
    assert whiskers.get_segments()[0][:, 1] == pytest.approx([0.67, 0.73])
    assert legend_of(chart)[-2:] == ["range over seeds", "95% interval over samples"]
    assert "Whiskers" in chart.caption
    assert "Whiskers" not in drawn(made_up_tables(GRID))["accuracy-test"].caption


def test_maps_lie_in_rows_and_columns_by_axis_on_a_scale_that_shows_small_differences():
    tables = made_up_tables(GRID)
    falls = {None: 0.3, "linear": 0.02, "uniform": 0.005}
    rows = [
        {"run_a": str(cell), "run_b": str(cell), "split": "test", "layer_a": a, "layer_b": b, "measure": "cosine"}
        | {"value": 1 - falls[cell[2]] * abs(a - b)}
        for cell in GRID
        for a in (1, 2, 3)
        for b in (1, 2, 3)
    ]
    tables["similarity"] = pl.DataFrame(rows, COLUMNS["similarity"])
    *grid, _ = drawn(tables, similarity_charts)["similarity-cosine-test"].figure.axes
    assert [axes.get_title() for axes in grid] == ["standard", "aligned, linear", "aligned, uniform", "", "", ""]
    assert [axes.get_ylabel() for axes in grid] == ["small", "", "", "large", "", ""]
    (norm,) = {axes.collections[0].norm for axes in grid}
    corners = [float(norm(axes.collections[0].get_array()[0, 2])) for axes in grid[:3]]
    # On a scale from 0 to 1, the aligned maps would lie within 4% of the top.
    assert corners[0] == pytest.approx(0, abs=1e-6)
    assert min(np.diff([*corners, 1])) > 0.2
    limited = drawn(tables, similarity_charts, limits={"cosine": [0.9, 1]})["similarity-cosine-test"]
    assert limited.figure.axes[0].collections[0].norm(0.95) == pytest.approx(0.5)


def test_a_name_in_the_report_means_what_it_does_in_the_tables():
    tables = made_up_tables({("small", "standard", None, 0): [0.5, 0.3, 0.2]})
    tables["runs"] = tables["runs"].with_columns(effective_depth=3)
    (overview,) = overviews("layers", tables, lay_out(tables["runs"], METHODS))
    row = dict(zip(overview.header, overview.rows[0], strict=True))
    assert (row["Effective depth"], row["Relative effective depth"]) == ("3", "2")
    tables["layers"] = tables["layers"].with_columns(metric=pl.lit("saturated_at"))
    lines = {name: chart.figure.axes[0].lines[0].get_ydata() for name, chart in drawn(tables).items()}
    assert lines["saturated_at-test"] == pytest.approx([0.5, 0.3, 0.2])
    assert lines["saturated_by-test"] == pytest.approx([0.5, 0.8, 1])


def test_a_logarithmic_axis_has_plain_numbers():
    tables = made_up_tables({("small", "standard", None, 0): [2000, 30, 0.5]})
    with styled(Report()):
        lines = seed_lines(tables["layers"], lay_out(tables["runs"], METHODS), "layer")
        (chart,) = line_charts("a", "b", "c", lines, "x", "y", log=True)
        assert {"1", "10", "1000"} <= {label.get_text() for label in chart.figure.axes[0].get_yticklabels()}


def test_labels_order_panels_and_limits_are_the_study_s():
    chart = drawn(
        made_up_tables(GRID),
        labels={"accuracy": "Top-1", "small": "ViT-S", "uniform": "no", "train.weighting=uniform": "flat"},
        order={"model": ["large"], "train.objective": ["aligned"], "train.weighting": ["uniform"]},
        panels=["train.objective", "train.weighting"],
        limits={"accuracy": [0.1, None]},
    )["accuracy-test"]
    assert [axes.get_title() for axes in chart.figure.axes] == ["aligned, flat", "aligned, linear", "standard"]
    assert legend_of(chart) == ["large", "ViT-S"]
    assert (chart.figure.axes[0].get_ylabel(), chart.figure.axes[0].get_ylim()[0]) == ("Top-1", 0.1)


def test_size_font_and_style_reach_the_files_and_the_machine_s_own_settings_do_not(tmp_path):
    style = 'axes.prop_cycle: cycler(color=["k", "#ff0000", "b"])\nsavefig.dpi: 100\nfont.size: 20\ntext.parse_math: 1'
    look = {"size": [3.25, 1.5], "font": "DejaVu Serif", "font_size": 7, "style": style, "labels": {"small": "$\\a$"}}
    for folder, machine in ((tmp_path / "a", {}), (tmp_path / "b", {"axes.facecolor": "red"})):
        folder.mkdir()
        with matplotlib.rc_context(machine), styled(Report(**look)):
            chart = drawn(made_up_tables(GRID), **look)["accuracy-test"]
            save_chart(chart, folder, Fonts())
    panel = chart.figure.axes[0]
    assert [line.get_color() for line in panel.lines] == ["#000000", "#ff0000", "#0000ff"]
    assert panel.xaxis.label.get_fontsize() == 7
    assert Image.open(tmp_path / "a/accuracy-test.png").width == 325
    assert b"DejaVuSerif" in (tmp_path / "a/accuracy-test.pdf").read_bytes()
    for name in ("accuracy-test.png", "accuracy-test.pdf"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_a_change_to_the_look_changes_the_report_s_id_alone_and_a_style_counts_by_its_content(lab):
    def ids(**report):
        return set(lab.freeze(lab.write(STUDY | {"report": report})).plan.steps)

    for name, text in (("a", "font.size: 8"), ("b", "font.size: 8"), ("c", "font.size: 7")):
        (lab.folder / name).write_text(text)
    plain = ids()
    looks = [{"size": 5}, {"font": "serif"}, {"labels": {"train.lr=1e-3": "slow"}}, {"order": {"train.lr": 0.01}}]
    for look in (*looks, {"panels": []}, {"limits": {"accuracy": [0, 1]}}, {"style": "a"}):
        assert [key.partition("/")[0] for key in ids(**look) - plain] == ["report"], look
    assert ids(style="a") == ids(style="b") != ids(style="c")
    (step,) = lab.steps(lab.write(STUDY | {"report": {"style": "c", "size": 4, "panels": []}}), "report")
    assert step.spec(ReportSpec).look == Report(style="font.size: 7", size=[4], panels=[])


@pytest.mark.parametrize(
    ("report", "problem"),
    [
        ({"fontsize": 9}, "did you mean 'font_size'"),
        ({"size": [550, 200]}, "inches"),
        ({"font": "DejaVu Seriff"}, "report.font: the font 'DejaVu Seriff' is not installed; did you mean"),
        ({"labels": {"alinged": "Ours"}}, "did you mean 'aligned'"),
        ({"labels": {"aligned": "standard"}}, "would look the same"),
        ({"order": {"train.lr": [0.5]}}, "no run has the value 0.5"),
        ({"order": {"objective": ["aligned"]}}, "did you mean 'train.objective'"),
        ({"panels": "seed"}, "seeds are pooled"),
        ({"limits": {"acuracy": [0, 1]}}, "did you mean 'accuracy'"),
        ({"limits": {"accuracy": [1, 0]}}, "the lower end and then the higher"),
        ({"style": None}, "no file matches"),
        ({"style": "font.size: 8\nfont.sise: 9"}, "report.style: .*font.sise in line 2"),
        ({"style": "font.size: huge"}, "Bad value in line 1"),
        ({"style": "font.size 8"}, "Missing colon"),
        ({"style": "font.family: Nowhere"}, "report.style: the font 'Nowhere'"),
        ({"style": "text.usetex: True"}, "would run the study's labels as TeX"),
    ],
)
def test_a_mistake_in_the_look_is_refused_before_anything_runs(lab, report, problem):
    if report.get("style"):
        (lab.folder / "paper.mplstyle").write_text(report["style"])
    report = report | ({"style": "paper.mplstyle"} if "style" in report else {})
    with pytest.raises(InputError, match=problem):
        lab.freeze(lab.write(STUDY | {"report": report}))
