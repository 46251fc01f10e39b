"""What the report's steps get from a plan, for tests on made-up tables."""

from types import SimpleNamespace

import polars as pl

from lamina.analyses.layers.settings import Profile
from lamina.registry import SELECTION_SCORES, resolve
from lamina.report import groups
from lamina.report.claims.verdicts import COLUMNS as CLAIM_COLUMNS
from lamina.study.analyses import built_in
from lamina.study.report_specs import AxisRow
from lamina.study.schema.report import Report
from lamina.study.step import TABLES

RECORDS = {one.name: one.record for one in built_in()}
_TYPES = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}
COLUMNS = {
    name: {column: _TYPES[kind] for column, kind in columns.items()}
    for tables in (TABLES, *(record.tables for record in RECORDS.values()))
    for name, columns in tables.items()
    if columns
}
_ASKING_ALL = SimpleNamespace(
    study=SimpleNamespace(plugins=[]),
    asked=lambda _: Profile(),
    settings=SimpleNamespace(scores=SELECTION_SCORES.entries, equal_cost="confidence"),
)
METHODS = [{"name": name, "sets": [name]} for name in ("model", "train.objective", "train.weighting", "seed")]


def made_up_tables(accuracies):
    """From (model, objective, weighting, seed) to accuracy by layer."""
    names = [axis["name"] for axis in METHODS]
    runs = [
        {"run": str(cell), **dict(zip(names, cell, strict=True)), "effective_depth_relative": 2} for cell in accuracies
    ]
    layers = [
        (str(cell), "test", at + 1, "accuracy", v, None, None)
        for cell, row in accuracies.items()
        for at, v in enumerate(row)
    ]
    tables = {name: pl.DataFrame(schema=columns) for name, columns in (COLUMNS | {"claims": CLAIM_COLUMNS}).items()}
    return tables | {
        "runs": pl.DataFrame(runs).with_columns(train_seconds=1.0, dataset=pl.lit("d")),
        "layers": pl.DataFrame(layers, COLUMNS["layers"], orient="row"),
    }


def lay_out(runs, axes, **look):
    metrics = [pair for record in RECORDS.values() for pair in record.metrics(_ASKING_ALL).items()]
    return groups.lay_out(runs, [AxisRow(**axis) for axis in axes], metrics, Report(**look))


def sentences(analysis, tables, layout):
    return [item for item in resolve(RECORDS[analysis].findings)(tables, layout) if isinstance(item, str)]


def overviews(analysis, tables, layout):
    return [item for item in resolve(RECORDS[analysis].findings)(tables, layout) if not isinstance(item, str)]
