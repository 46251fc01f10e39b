"""The `stitching` table, arranged as its figures and sentences read it."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from lamina.analyses.stitching.settings import AFRESH, CLOSED_FORM
from lamina.report.curves import of_runs
from lamina.report.groups import Group, Layout
from lamina.report.tables import Tables

IS_PAIR = pl.col("control").is_null()


@dataclass(frozen=True)
class Case:
    """One experiment's pairs and controls with the same top, but for its seed. Shares are in percentage points."""

    experiment: str
    top: Group
    bottoms: list[Group]
    rows: pl.DataFrame
    depth: int
    """The top's."""

    @property
    def scope(self) -> str:
        """What a verdict must add if some of the top's layers were not cut."""
        layers = sorted(set(self.rows["layer_top"]))
        if len(layers) >= self.depth:
            return ""
        return f" (cut only after layer{'s' * (len(layers) > 1)} {', '.join(map(str, layers))} of {self.depth})"

    @property
    def unit(self) -> str:
        return "points" if self.rows["unit"][0] == "share" else "nats"

    @property
    def curves(self) -> pl.DataFrame:
        return self.rows.filter("matched")

    @property
    def fits(self) -> list[str]:
        """From the one that may change least to the one that may change most."""
        return sorted(set(self.rows["fit"]), key=lambda fit: (fit != CLOSED_FORM, fit in ("fine-tune", AFRESH), fit))


def experiments_of(tables: Tables, layout: Layout) -> Iterator[list[Case]]:
    scale = pl.when(pl.col("unit") == "share").then(100).otherwise(1)
    table = tables["stitching"].with_columns(pl.col("penalty", "tolerance", "error", "top_error") * scale)
    for (experiment,), rows in table.partition_by("experiment", as_dict=True).items():
        cases = []
        for top in layout.groups:
            own = of_runs(rows, top.runs, "top")
            # A skipped bottom leaves controls without a pair.
            if runs := set(own.filter(IS_PAIR)["bottom"]):
                bottoms = [group for group in layout.groups if runs & set(group.runs)]
                depth = max(of_runs(tables["layers"], top.runs)["layer"], default=0)
                cases.append(Case(str(experiment), top, bottoms, own, depth))
        if cases:
            yield cases


def pairs_of(rows: pl.DataFrame, bottom: Group) -> pl.DataFrame:
    return of_runs(rows.filter(IS_PAIR), bottom.runs, "bottom")


def name_of(bottom: Group, top: Group) -> str:
    """Only what sets the bottom apart from the top."""
    return "another seed" if bottom is top else bottom.apart_from(top)
