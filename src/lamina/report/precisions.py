"""`precision: auto` is in no id, so runs with the same settings may have been trained in different precisions."""

from collections import Counter
from collections.abc import Collection

import polars as pl

from lamina.report.tables import Tables


def mixed_precisions(tables: Tables, among: Collection[str] | None = None) -> str:
    """What `auto` chose for these runs, or for all, and the cure. Empty if it chose alike."""
    if "settings" not in tables or "train_precision" not in tables["runs"].columns:
        return ""
    left_to_it = set(tables["settings"].filter(setting="train.precision", value="auto")["run"])
    runs = tables["runs"].filter(pl.col("state") == "done").select("run", "train_precision").drop_nulls()
    counted = left_to_it.intersection(among) if among else left_to_it
    counts = Counter(chosen for run, chosen in runs.iter_rows() if run in counted)
    if len(counts) < 2:
        return ""
    found = ", ".join(f"{chosen}: {count}" for chosen, count in counts.most_common())
    return f"`auto` trained the runs in different precisions ({found}); set `train.precision`, and run again"
