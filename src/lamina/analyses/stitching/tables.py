"""Apart from the figures, so that the `tables` step loads nothing that draws."""

import polars as pl

from lamina.report.tables import Tables


def finish(tables: Tables) -> Tables:
    """A pair is connected if no cut between matched layers has a penalty above the tolerance."""
    # A difference of two shares that equals the tolerance may be rounded to just above it.
    within = (pl.col("penalty") <= pl.col("tolerance") + 1e-9) | ~pl.col("matched")
    pair = ["experiment", "bottom", "top", "control", "fit", "kernel"]
    return {"stitching": tables["stitching"].with_columns(connected=within.all().over(pair))}
