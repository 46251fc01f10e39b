"""Real studies are planned, and their tables are filled with made-up figures."""

import polars as pl

from lamina.measures.resampling import SPREAD, Spread
from lamina.report.claims.reading import Reader
from lamina.study.report_specs import TablesSpec
from tests.report.kit import COLUMNS


def plan_tables(lab, changes, only=()):
    return lab.steps(lab.write(changes), "tables", only=only)[0].spec(TablesSpec)


def reader_of(spec, accuracy, penalty=None, columns=lambda run: {}, spread=lambda run, at: Spread(), metric="accuracy"):
    """Given each run's metric by layer and each stitch's penalty by cut. By default, no figure depends on the rows."""
    runs = {run.run: run.levels for run in spec.runs}
    layers = [
        {"run": run, "split": "test", "layer": at, "metric": metric, "value": value}
        | {f"value{SPREAD}": (own := spread(levels, at)) and own.stored()}
        for run, levels in runs.items()
        for at, value in enumerate(accuracy(levels), 1)
        if value is not None
    ]
    stitches = (part.labels for part in spec.parts if part.step.startswith("stitch/"))
    stitching = [
        labels
        | {
            "split": "test",
            "fit": fit,
            "layer_top": at,
            "penalty": value,
            f"penalty{SPREAD}": Spread().stored(),
            "matched": True,
        }
        for labels in {str(labels): labels for labels in stitches}.values()
        for at, value in enumerate(penalty(runs[labels["bottom"]], runs[labels["top"]], labels["control"]), 1)
        for fit in ("least-squares", "task")
    ]
    states = [
        {"run": run, "state": "done", "reason": None, "learned": True} | columns(own) for run, own in runs.items()
    ]
    return Reader(
        {
            "runs": pl.DataFrame(states, infer_schema_length=None),
            "layers": pl.DataFrame(layers, COLUMNS["layers"] | {f"value{SPREAD}": pl.String}),
            "stitching": pl.DataFrame(stitching, COLUMNS["stitching"] | {f"penalty{SPREAD}": pl.String}),
        }
    )
