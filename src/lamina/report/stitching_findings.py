"""What the stitching experiments found, in sentences."""

from collections.abc import Iterator

import polars as pl

from lamina.report.figures.stitching import in_points
from lamina.report.groups import Layout
from lamina.report.tables import Tables


def stitching_sentences(tables: Tables, layout: Layout) -> Iterator[str]:
    experiments = in_points(tables["stitching"]).partition_by("experiment", "fit", "unit", as_dict=True)
    for (experiment, fit, unit), rows in experiments.items():
        digits = ".1f" if unit == "points" else ".3f"
        worst = dict(rows.group_by("control").agg(pl.col("penalty").max()).iter_rows())
        pairs = rows.filter(pl.col("control").is_null()).n_unique(["bottom", "top"])
        names = {"self": "a network stitched to itself", "random": "an untrained bottom"}
        controls = [f"{worst[control]:{digits}} for {name}" for control, name in names.items() if control in worst]
        against = f", against {' and '.join(controls)}" if controls else ""
        yield (
            f"In the stitching experiment “{experiment}” ({fit}, {pairs} pair{'s' * (pairs > 1)}), "
            f"the largest penalty at any cut is {worst[None]:{digits}} {unit}{against}."
        )
