"""Pieces of the report's sentences."""

from collections.abc import Sequence

import polars as pl


def capitalised(words: str) -> str:
    """Unlike `str.capitalize`, it leaves the other letters alone."""
    return words[:1].upper() + words[1:]


def first_few(names: Sequence[str], most: int = 4) -> str:
    more = f"; and {len(names) - most} more" if len(names) > most else ""
    return "; ".join(names[:most]) + more


def range_of(rows: pl.DataFrame, column: str, form: str = ".2f") -> str:
    """Such as "0.81 to 0.93", or one number if both ends read alike. Empty if no row has a value."""
    values = rows[column].drop_nulls().drop_nans().to_list() if column in rows.columns else []
    return " to ".join(dict.fromkeys(format(end(values), form) for end in (min, max))) if values else ""
