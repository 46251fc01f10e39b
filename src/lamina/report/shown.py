"""Where a table has a measure in several forms, the one that findings and figures show."""

from collections.abc import Iterable

import polars as pl

from lamina.registry import PAST_FIRST

_PLAIN_CKA = ["cka", "cka_to_last", "cka_across_towers"]


def shown_layers(layers: pl.DataFrame) -> pl.DataFrame:
    return _shown(layers, "metric", ["run", "split"])


def shown_similarity(similarity: pl.DataFrame) -> pl.DataFrame:
    return _shown(similarity, "measure", ["run_a", "run_b", "split", "experiment"])


def _shown(table: pl.DataFrame, column: str, subject: list[str]) -> pl.DataFrame:
    """CKA is debiased, and a language model's first positions are left out.

    `column` then has the name without its suffix, and the new column `source` the table's own.
    """
    source = pl.col("source")
    table = table.with_columns(pl.col(column).str.strip_suffix(PAST_FIRST), source=pl.col(column))
    later = source.str.ends_with(PAST_FIRST)
    return table.filter(later == later.any().over(*subject, column), ~source.is_in(_PLAIN_CKA))


def file_name(name: str, names: Iterable[str]) -> str:
    """A figure goes by the name that the study asked for, which is plain CKA's if the table's `names` have that."""
    plain = name.replace("cka_debiased", "cka")
    return plain if plain in names else name


def about_source(rows: pl.DataFrame) -> list[str]:
    """The sentences by which a caption says what is drawn, where the table has other forms too."""
    names = rows["source"].unique().sort().to_list()
    if not any(name.startswith("cka_debiased") or name.endswith(PAST_FIRST) for name in names):
        return []
    later = ["The first position of a language model's window is left out."]
    return [*later * any(name.endswith(PAST_FIRST) for name in names), f"In the table, this is {' or '.join(names)}."]
