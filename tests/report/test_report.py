import csv
import html
from html.parser import HTMLParser

import polars as pl
import pytest

from lamina.analyses.layers.figures import charts as layer_charts
from lamina.report.latex import escape, latex_table
from lamina.report.tables import save_tables
from tests.lab import TINY_STUDY, TINY_VIT
from tests.report.kit import METHODS, lay_out, made_up_tables, sentences


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.found.append((tag, dict(attrs)))


def test_labels_stay_text_in_the_page_the_figures_and_the_file_names(lab):
    label = "<script>alert(1)</script> $\\frac{$ ../../x"
    stitching = [{"name": label, "vary": label, "controls": []}]
    changes = {"models": {label: TINY_VIT}, "grid": {label: {label: {"seed": 0}, "_b": {"train.lr": 0.1}}}}
    figure = {"metric": "accuracy", "layer": "last"}
    changes["claims"] = [
        dict.fromkeys(("claim", "source", "each"), label) | {"figure": figure, "expect": "lower", "than": 0}
    ]
    lab.run(
        lab.write(changes | {"name": "<b>é", "analyses": {"stitching": stitching}}, base=TINY_STUDY | {"models": {}}),
        report=True,
    )
    folder = lab.results.study("<b>é")
    page = (folder / "report.html").read_text()
    tags = Tags(page).found
    assert html.escape(label) in page
    assert not {"script", "b", "link"} & {tag for tag, _ in tags}
    images = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(images) == len(list(folder.glob("figures/*.png"))) >= 6
    assert all(source.startswith("data:image/png;base64,") for source in images)
    links = [attributes["href"] for tag, attributes in tags if tag == "a" and attributes["href"][0] != "#"]
    assert all((folder / link).is_file() and "script" not in link for link in links)
    headings = [attributes["id"] for tag, attributes in tags if tag == "h2"]
    assert [*headings[:3], headings[-1]] == ["findings", "claims", "section-1", "provenance"]
    for name in ("claims", "overview-1", "runs", "ablation"):
        assert (
            r"$<$script$>$alert(1)$<$/script$>$ \$\textbackslash{}frac\{\$"
            in (folder / f"tables/{name}.tex").read_text()
        )


def test_latex_keeps_text_as_text_and_aligns_numbers():
    text = latex_table(["a_b", "50%"], [["[x] & #1 -- ν\n\n^~", "-0.5"], ["*", ""]])
    assert text.splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"a\_b & 50\% \\",
        r"\midrule",
        r"{[}x{]} \& \#1 -{}- $\nu$ \textasciicircum{}\textasciitilde{} & $-$0.5 \\",
        r"{*} &  \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert escape("λΣ→") == r"$\lambda$$\Sigma$$\to$"
    assert latex_table(["a"], [["1"]] * 41).startswith(r"\begin{longtable}")


def test_many_panels_share_one_sentence_that_covers_them_all():
    accuracies = {(f"m{m}", "standard", None, 0): [0.1 + m / 100, 0.9] for m in range(8)}
    accuracies |= {(f"m{m}", "aligned", None, 0): [0.5 + m / 100, 0.95 if m == 7 else 0.8 + m / 100] for m in range(8)}
    tables = made_up_tables(accuracies)
    assert sentences("layers", tables, lay_out(tables["runs"], METHODS)) == [
        "Over 8 panels, test accuracy at the first layer ranges from 0.100 (m0, standard) to 0.570 (m7, aligned), "
        "and is highest for aligned in 8. At the last layer it ranges from 0.800 (m0, aligned) to 0.950 (m7, aligned), "
        "and is highest for standard in 7 and aligned in 1."
    ]


def test_text_that_looks_like_a_formula_is_inert_in_csv_and_untouched_in_parquet(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", "-0.5", "1e-3", "a=b"]
    save_tables({"t": pl.DataFrame({"=head": texts, "number": [-1.5] * len(texts)})}, tmp_path)
    with (tmp_path / "t.csv").open() as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows] == ["'=head", *(f"'{text}" for text in texts[:4]), *texts[4:]]
    assert rows[1][1] == "-1.5"
    assert pl.read_parquet(tmp_path / "t.parquet")["=head"].to_list() == texts


def test_seeds_are_pooled_models_are_panels_and_a_setting_keeps_its_colour():
    tables = made_up_tables(
        {
            ("small", "standard", None, 0): [0.2, 0.9],
            ("small", "standard", None, 1): [0.4, 0.7],
            ("small", "aligned", "linear", 0): [0.6, 0.8],
            ("large", "aligned", "linear", 0): [0.5, 0.6],
        }
    )
    layout = lay_out(tables["runs"], METHODS)
    (chart,) = layer_charts(tables, layout)
    small, large = chart.figure.axes
    assert (small.get_title(), large.get_title()) == ("small", "large")
    assert [line.get_ydata().round(6).tolist() for line in small.lines] == [[0.3, 0.8], [0.6, 0.8]]
    assert small.lines[0].get_color() != small.lines[1].get_color() == large.lines[0].get_color()
    assert sentences("layers", tables, layout) == [
        "For small, test accuracy at the first layer ranges from 0.300 (standard) to 0.600 (aligned, linear); "
        "at the last layer it is 0.800 in every setting.",
        "For large, test accuracy goes from 0.500 at layer 1 to 0.600 at layer 2.",
    ]


def test_a_large_grid_is_spread_over_figures_and_loses_no_setting():
    cells = [(f"m{m}", f"o{o}", f"w{w}", seed) for m in range(5) for o in range(5) for w in range(4) for seed in (0, 1)]
    tables = made_up_tables(dict.fromkeys(cells, (0.1, 0.2)))
    charts = list(layer_charts(tables, lay_out(tables["runs"], METHODS)))
    assert [len(chart.figure.axes) for chart in charts] == [12, 8]
    assert {len(axes.lines) for chart in charts for axes in chart.figure.axes} == {5}


@pytest.mark.parametrize("layers", [[[1, 2, 2], [4, "last", "last"]], [[4, "last", "last"]]], ids=["some", "all"])
def test_skipped_runs_leave_a_report_that_says_so(lab, monkeypatch, layers):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **options: path.touch())
    claim = {"claim": "c", "figure": {"metric": "accuracy", "layer": "last"}, "expect": "higher", "than": 0}
    changes = {"grid": {"train.layers": layers}, "analyses": {"similarity": {}, "exits": {"timing": False}}}
    lab.run(lab.write(changes | {"claims": [claim]}), report=True)
    page = (lab.results.study("study") / "report.html").read_text()
    assert "a run was skipped" in page
    assert ("Accuracy by layer" in page) == (len(layers) == 2)
