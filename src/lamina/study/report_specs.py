"""The specs of a study's `tables` and `report` steps."""

from typing import Any, Literal

from pydantic import ConfigDict

from lamina.study.analysis import Metric, Source
from lamina.study.schema.base import Spec
from lamina.study.schema.claims import Figure
from lamina.study.schema.report import Report


class _Lax(Spec):
    """Dataclasses come back from JSON as mappings."""

    model_config = ConfigDict(strict=False)


class RunRow(Spec):
    run: str
    levels: dict[str, Any]
    settings: dict[str, Any]
    dataset: str
    splits: list[str]
    shifted: list[str] = []
    """The name of the data set in `test_on`, and the key of its rows."""
    metric: str
    """Its task's main one."""
    higher_is_better: bool
    control: bool = False
    failed: str | None = None
    """In a partial report, why the run is unfinished."""


class PartRow(Spec):
    step: str
    owner: str
    labels: dict[str, str | None]


class Replicate(Spec):
    seeds: list[int]
    subjects: list[list[str]]
    """For each setting that is averaged, the runs behind its figure."""


class Side(_Lax):
    figure: Figure
    source: Source | None = None
    """None for the tables `runs` and `layers`."""
    replicates: list[Replicate]


class Test(Spec):
    """One row of the `claims` table."""

    claim: str | None
    source: str | None
    published: str | None
    figure: dict[str, Any]
    """The keys that the claim sets."""
    where: dict[str, Any]
    compare: dict[str, Any]
    expect: Literal["higher", "lower", "equal"]
    than: float
    margin: float | None
    compares_strategies: bool
    setting: str | None = None
    sides: list[Side] = []
    problem: str | None = None
    given: list["Test"] = []


class TablesSpec(_Lax):
    plugins: dict[str, str]
    """The study's label for each plug-in's name."""
    analyses: list[str]
    columns: dict[str, dict[str, str]]
    """For each table, the name of each column's Python type."""
    runs: list[RunRow]
    parts: list[PartRow]
    baselines: list[tuple[str, Any]] = []
    """For each axis but the seed, in the grid's order."""
    claims: list[Test] = []


class AxisRow(Spec):
    name: str
    sets: list[str]


class ReportSpec(_Lax):
    name: str
    axes: list[AxisRow]
    only: list[str]
    metrics: list[tuple[str, Metric]]
    look: Report = Report()
    """With the text of the style file in place of its path."""
    unfinished: list[str] = []
    """In a partial report, the steps that failed."""
