"""How far the report can be relied on: runs that went wrong or are unlike, and steps that failed or are outdated."""

from collections.abc import Iterator, Sequence

import polars as pl

from lamina.report.groups import Layout
from lamina.report.precisions import mixed_precisions
from lamina.report.tables import Tables
from lamina.report.words import first_few

_WENT = {"diverged": "diverged", "skipped": "had to be skipped"}


def standing(tables: Tables, layout: Layout, unfinished: Sequence[str]) -> Iterator[str]:
    """Sentences that come before any finding."""
    runs = tables["runs"]
    if unfinished:
        yield f"This report is partial, since steps failed: {first_few(unfinished)}. What builds on them is missing."
    for (state,), rows in runs.filter(pl.col("state").is_in(list(_WENT))).partition_by("state", as_dict=True).items():
        named = [f"{title} ({reason})" for title, reason in zip(_titles(rows, layout), rows["reason"], strict=True)]
        went = f"{len(rows)} of {len(runs)} runs {_WENT[state]}"
        yield f"{went}, and means over seeds leave that out: {first_few(named)}."
    if len(rows := runs.filter(~pl.col("learned"))):
        yield f"{len(rows)} of {len(runs)} runs do no better than chance: {first_few(_titles(rows, layout))}."
    if words := mixed_precisions(tables):
        yield f"Means over seeds and comparisons below mix precisions, since {words}."
    if words := outdated(tables, layout):
        yield f"{words} Each such figure says so, and `lamina run --refresh outdated` redoes them."


def outdated(tables: Tables, layout: Layout, table: str | None = None) -> str:
    """Which runs' rows of this table, or of any, rest on steps whose code has changed since. Empty if none do."""
    steps = tables["steps"].filter(pl.col("rests_on_outdated").is_not_null(), pl.col("tables") != "")
    if table:
        steps = steps.filter(pl.col("tables").str.split(", ").list.contains(table))
    if steps.is_empty():
        return ""
    kinds = sorted({kind for text in steps["rests_on_outdated"] for kind in text.split(", ")})
    rows = tables["runs"].filter(pl.col("run").is_in(steps["run"].to_list()))
    whose = "all runs" if len(rows) == len(tables["runs"]) else first_few(_titles(rows, layout))
    return f"The figures of {whose} rest on outdated steps ({', '.join(kinds)}), whose code has changed since they ran."


def _titles(runs: pl.DataFrame, layout: Layout) -> list[str]:
    groups = layout.by_run()
    return [
        groups[run].title + (f", seed={seed}" if len(groups[run].runs) > 1 else "")
        for run, seed in runs.select("run", "seed").iter_rows()
    ]
