"""Labels come out as typed."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from lamina.report import fonts
from lamina.report.canvas import add_legend, panel_grid
from lamina.report.claims.wording import figure_words
from lamina.report.latex import escape, latex_table
from lamina.report.style import styled
from lamina.store.records import read_record
from lamina.study.schema.report import Report
from tests.lab import TINY_STUDY, TINY_VIT

ODD = '_a "b" c\\d $e$'


@pytest.fixture
def installed(monkeypatch):
    """The machine's fonts, at first none."""
    paths = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    fonts._best_font.cache_clear()
    yield paths
    fonts._best_font.cache_clear()


def font_with(letter, path):
    builder, pen, names = FontBuilder(1_000), TTGlyphPen(None), [".notdef", "letter"]
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap({ord(letter): "letter"})
    builder.setupGlyf(dict.fromkeys(names, pen.glyph()))
    builder.setupHorizontalMetrics(dict.fromkeys(names, (1_000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Made Up", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


def test_a_claim_names_labels_as_typed():
    claim = {"figure": {"column": "x"}, "where": {"a": [ODD, None, 1]}, "compare": {"model": [ODD, "猫"]}}
    assert figure_words(SimpleNamespace(**claim)) == f"x (a=[{ODD}, null, 1]) for model={ODD}, less that for model=猫"


def test_latex_keeps_quotes_straight_and_says_when_it_needs_another_engine():
    assert escape('"a\'s" b,,c') == r"\texttt{\char34}a\textquotesingle{}s\texttt{\char34} b,{},c"
    assert "XeLaTeX" in latex_table(["a"], [["猫"]])
    assert "XeLaTeX" not in latex_table(["a"], [["é λ ≠ ∞ — “q”"]])
    assert escape("a ≠ ∞") == r"a $\ne$ $\infty$"
    assert all("XeLaTeX" in latex_table(["a"], [[text]]) for text in ("✓", "piękna"))


def test_a_figure_draws_a_label_with_an_installed_font_that_has_its_letters(installed, tmp_path):
    installed.append(font_with("猫", tmp_path / "made-up.ttf"))
    with styled(Report()), warnings.catch_warnings(action="error"):
        figure, (axes,) = panel_grid(["猫"], (3, 2), share_y=True)
        add_legend(figure, {f"{ODD} 猫": axes.plot(np.arange(2))[0]})
        chosen = fonts.Fonts()
        assert chosen.fit(figure)
        figure.savefig(tmp_path / "a.png")  # It warns of any letter that it cannot draw.
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [f"{ODD} 猫"]
    assert not chosen.notices


@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_missing_font_is_named_on_the_page_and_for_the_terminal(lab, installed):
    changes = {"models": {"猫": TINY_VIT, "犬": TINY_VIT | {"args": TINY_VIT["args"] | {"depth": 2}}}}
    changes |= {"grid": {"model": ["猫", "犬"]}, "run": {"train": None}}
    lab.run(lab.write(changes, base=TINY_STUDY | {"models": {}}), report=True)
    folder = lab.results.study("study")
    notice = read_record(folder / "findings.json")["notices"][0]
    assert "no installed font has 犬 猫" in notice
    assert "Noto Sans CJK" in notice
    assert notice[1:] in (folder / "report.html").read_text()
