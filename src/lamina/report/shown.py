"""Where a table has a measure in several forms, the one that findings and figures show."""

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


def names_of(name: str, rows: pl.DataFrame) -> list[str]:
    """First the table's name for what is drawn, which names the figure. Then the others that a study may use for it."""
    plain = name.replace("cka_debiased", "cka")
    own = rows["source"].unique().to_list()
    return [*own * (len(own) == 1), name, plain, *(one.removesuffix("_across_towers") for one in (name, plain))]


def about_source(rows: pl.DataFrame) -> list[str]:
    """The sentences by which a caption says what is drawn, where the table has other forms too."""
    names = rows["source"].unique().sort().to_list()
    if not any(name.startswith("cka_debiased") or name.endswith(PAST_FIRST) for name in names):
        return []
    later = ["The first position of a language model's window is left out."]
    return [*later * any(name.endswith(PAST_FIRST) for name in names), f"In the table, this is {' or '.join(names)}."]
