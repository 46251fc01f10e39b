"""What the report's steps get from a plan, for tests on made-up tables."""

from types import SimpleNamespace

import polars as pl

from lamina.analyses.layers.settings import Profile
from lamina.registry import SELECTION_SCORES, resolve
from lamina.report import groups
from lamina.study.analyses import built_in
from lamina.study.report_specs import AxisRow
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
    settings=SimpleNamespace(scores=SELECTION_SCORES.entries),
)


def lay_out(runs, axes):
    metrics = [pair for record in RECORDS.values() for pair in record.metrics(_ASKING_ALL).items()]
    return groups.lay_out(runs, [AxisRow(**axis) for axis in axes], metrics)


def sentences(analysis, tables, layout):
    return [item for item in resolve(RECORDS[analysis].findings)(tables, layout) if isinstance(item, str)]


def overviews(analysis, tables, layout):
    return [item for item in resolve(RECORDS[analysis].findings)(tables, layout) if not isinstance(item, str)]
