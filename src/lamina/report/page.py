"""The report: figures as files, and one HTML page that needs nothing beside it."""

import base64
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import polars as pl

from lamina.registry import resolve
from lamina.report.canvas import Chart
from lamina.report.claims.wording import claim_rows, statements
from lamina.report.findings import Findings, find
from lamina.report.fonts import Fonts
from lamina.report.groups import Layout, lay_out
from lamina.report.latex import MOST_ROWS, cell_text, escape, latex_frame, latex_table
from lamina.report.standing import outdated
from lamina.report.style import styled
from lamina.report.tables import Tables
from lamina.report.training import training_charts
from lamina.report.words import first_few
from lamina.store.publish import CAPTIONS
from lamina.store.records import write_record
from lamina.study.analysis import Analysis, Section
from lamina.study.report_specs import ReportSpec

UNFOLDED_PIXELS = 10_000
"""If the figures are taller than this together, each section shows its first, and the titles of the rest."""
_TRAINING = ("Training", Section("training", training_charts))


def write_report(tables: Tables, folder: Path, spec: ReportSpec, analyses: Sequence[Analysis]) -> Findings:
    fonts = Fonts()
    with styled(spec.look):
        layout = lay_out(tables["runs"], spec.axes, spec.metrics, spec.look)
        findings, charts = find(tables, layout, analyses, spec.unfinished)
        (folder / "figures").mkdir()

        def saved(charts: Iterable[Chart], table: str) -> list[dict[str, Any]]:
            about = {"outdated": outdated(tables, layout, table)}
            return [save_chart(chart, folder / "figures", fonts) | about for chart in charts]

        opening = saved(charts, "layers")
        sections: dict[str, list[dict[str, Any]]] = {}
        for heading, section in (*(pair for one in analyses for pair in one.sections.items()), _TRAINING):
            if figures := saved(resolve(section.charts)(tables, layout), section.table):
                sections.setdefault(heading, []).extend(figures)
    captions = {
        figure["stem"]: {"section": heading, "title": figure["title"], "caption": figure["caption"]}
        for heading, figures in (("Answer", opening), *sections.items())
        for figure in figures
    }
    write_record(folder / CAPTIONS, {"figures": captions})
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lamina.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template("report.html").render(
        name=spec.name,
        only=spec.only,
        partial=bool(spec.unfinished),
        findings=findings,
        statements=statements(tables["claims"]),
        latex=_save_latex(tables, findings, folder / "tables"),
        cell_text=cell_text,
        notices=[(text, "the figures") for text in fonts.notices] + _notices(tables, layout),
        opening=opening,
        sections=sections,
        unfolded=sum(figure["height"] for figures in sections.values() for figure in figures) <= UNFOLDED_PIXELS,
        tables=tables,
        data=[row | {"class_counts": json.loads(row["class_counts"])} for row in tables["data"].to_dicts()],
        preprocessing=_preprocessing(tables),
        settings=_settings(tables),
        environments=_environments(tables["steps"]),
    )
    (folder / "report.html").write_text(page, encoding="utf-8")
    return replace(findings, notices=fonts.notices)


def save_chart(chart: Chart, folder: Path, fonts: Fonts) -> dict[str, Any]:
    stem = re.sub(r"[^\w-]", "_", chart.name, flags=re.ASCII)
    while (folder / f"{stem}.png").exists():
        stem += "_"
    borrowed = fonts.fit(chart.figure)
    # With an engine left in place, each file would be laid out anew and drawn twice.
    if engine := chart.figure.get_layout_engine():
        engine.execute(chart.figure)
        chart.figure.set_layout_engine(None)
    chart.figure.savefig(folder / f"{stem}.png")
    # Only a TrueType font can be embedded as one, and the usual fonts for Chinese and Japanese are not.
    with matplotlib.rc_context({"pdf.fonttype": 3} if borrowed else {}):
        chart.figure.savefig(folder / f"{stem}.pdf", metadata={"CreationDate": None})
    image = base64.b64encode((folder / f"{stem}.png").read_bytes()).decode()
    size = {"width": round(chart.figure.get_figwidth() * 100), "height": round(chart.figure.get_figheight() * 100)}
    return {"stem": stem, "title": chart.title, "caption": chart.caption, "image": image, **size}


def _save_latex(tables: Tables, findings: Findings, folder: Path) -> set[str]:
    """Returns the files' stems."""
    # What an opening table is drawn from has ids for names, and is not for a paper.
    shown = tuple(f"{one.name}_" for one in findings.answer_tables)
    short = {name: table for name, table in tables.items() if 0 < len(table) <= MOST_ROWS}
    texts = {name: latex_frame(table) for name, table in short.items() if not name.startswith(shown)}
    for one in (*findings.answer_tables, *findings.overviews):
        caption = f"% {escape(one.title)}. {escape(one.note)}\n" if one.note else ""
        texts[one.name] = caption + latex_table(one.header, one.rows, bold=one.bold, rules=one.rules)
    if len(tables["claims"]):
        texts["claims"] = latex_table(*claim_rows(tables["claims"]))
    folder.mkdir(exist_ok=True)
    for stem, text in texts.items():
        (folder / f"{stem}.tex").write_text(text, encoding="utf-8")
    return set(texts)


def _notices(tables: Tables, layout: Layout) -> list[tuple[str, str]]:
    """Each notice once, with the settings that it is about."""
    groups, notices = layout.by_run(), []
    for (text,), rows in tables["notices"].partition_by("notice", as_dict=True).items():
        titles = list(dict.fromkeys(groups[run].title for run in rows["run"]))
        notices.append((text, "every setting" if len(titles) == len(layout.groups) else first_few(titles)))
    return notices


def _preprocessing(tables: Tables) -> list[tuple[str, str, str]]:
    rows = tables["preprocessing"].join(tables["runs"], on="run", maintain_order="left")
    return list(rows.select("model", "dataset", "preprocessing").unique(maintain_order=True).iter_rows())


def _settings(tables: Tables) -> list[tuple[str, list[str]]]:
    values = tables["settings"].group_by("setting").agg(pl.col("value").unique(maintain_order=True))
    return list(values.sort("setting").iter_rows())


def _environments(steps: pl.DataFrame) -> list[tuple[str, int, dict[str, Any]]]:
    counts = steps.group_by("step", "environment", maintain_order=True).agg(pl.col("id").n_unique())
    return [(step, count, json.loads(environment)) for step, environment, count in counts.iter_rows()]
