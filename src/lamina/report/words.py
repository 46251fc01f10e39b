"""Pieces of the report's sentences."""

from collections.abc import Sequence

import polars as pl


def capitalised(words: str) -> str:
    """Unlike `str.capitalize`, it leaves the other letters alone."""
    return words[:1].upper() + words[1:]


def first_few(names: Sequence[str], most: int = 4) -> str:
    more = f"; and {len(names) - most} more" if len(names) > most else ""
    return "; ".join(names[:most]) + more


def range_of(runs: pl.DataFrame, column: str) -> str:
    """Such as "0.81 to 0.93". Empty if no run has a value."""
    values = runs[column].drop_nulls().drop_nans().to_list() if column in runs.columns else []
    return " to ".join(dict.fromkeys(f"{end(values):.2f}" for end in (min, max))) if values else ""
