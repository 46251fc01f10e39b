"""Values pooled over seeds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray


@dataclass(frozen=True)
class Curve:
    x: NDArray[np.int64]
    mean: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    band: Literal["seeds", "samples"] | None = None
    """What `low` and `high` are: the range over seeds, or one run's interval over samples."""

    @property
    def middle(self) -> int:
        """The position of the layer at half depth."""
        return (len(self.x) - 1) // 2


def pool(rows: pl.DataFrame, x: str, y: str = "value") -> Curve | None:
    """The mean and range of `y` at each `x`. If one value there is undefined, so is the mean.

    A lone run has no range, so its interval over samples is given, if it has one.
    """
    if rows.is_empty():
        return None
    value = pl.col(y)
    lone = {"run", "low", "high"} <= set(rows.columns) and rows["run"].n_unique() == 1
    low, high = (pl.coalesce("low", y), pl.coalesce("high", y)) if lone else (value, value)
    pooled = rows.group_by(x).agg(mean=value.mean(), low=low.nan_min(), high=high.nan_max()).sort(x)
    places, means, lows, highs = (column.to_numpy() for column in pooled)
    return Curve(places, means, lows, highs, ("samples" if lone else "seeds") if (lows < highs).any() else None)


def of_runs(rows: pl.DataFrame, runs: Iterable[str], column: str = "run") -> pl.DataFrame:
    return rows.filter(pl.col(column).is_in(list(runs)))


def at_chance(runs: pl.DataFrame) -> set[str]:
    """The ids of the runs that did not learn."""
    return set(runs.filter(~pl.col("learned"))["run"])


def seed_means(rows: pl.DataFrame, *keys: str) -> list[dict[str, Any]]:
    """Means over seeds. One that a seed lacks is null, since the others' mean would be of other runs than its row's."""
    values = pl.selectors.float() - pl.selectors.by_name(*keys)
    mean = pl.when(values.null_count() == 0).then(values.mean())
    return rows.group_by(*keys, maintain_order=True).agg(mean).to_dicts()
