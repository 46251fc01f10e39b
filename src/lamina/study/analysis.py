"""The record that an analysis offers. It is all that the rest of lamina knows of one, built in or a user's own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from lamina.registry import Code
from lamina.study.schema.base import Settings
from lamina.study.schema.claims import Figure
from lamina.study.step import Kind, Step

if TYPE_CHECKING:
    from lamina.errors import InputError
    from lamina.study.document import KeyPath
    from lamina.study.plan.parts import Part, Planning
    from lamina.study.plan.runs import PlannedRun

Columns = Mapping[str, type]
"""Each holds `str`, `int`, `float` or `bool`."""


@dataclass(frozen=True)
class Metric:
    """How the report shows a metric of the `layers` table."""

    title: str
    """The title of its figure."""
    axis: str
    """The label of the figure's vertical axis."""
    caption: str = ""
    """The text below the figure."""
    best: Literal["lowest", "highest"] | None = None
    """The layer to mark, where the metric is measured on training rows."""
    is_ratio: bool = False
    """If true, it is drawn on a logarithmic axis where its values differ widely."""


@dataclass(frozen=True)
class Section:
    """Figures under one heading of the report."""

    table: str
    """The table that they are drawn from."""
    charts: Code
    """`(tables, layout)` gives `Chart`s."""
    quantities: Sequence[str] = ()
    """Names for `report.labels` and `report.limits`, beside the metrics of the `layers` table."""


@dataclass(frozen=True)
class Share:
    """What an analysis adds to a run's `analyse` step."""

    spec: Settings
    inputs: Mapping[str, Step] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """The rows in which a claim's figure is read."""

    table: str
    metrics: Sequence[str]
    """The columns that a figure may name."""
    layer: str = "layer"
    where: dict[str, Any] = field(default_factory=dict)
    """Values of columns."""
    roles: tuple[str, ...] = ("run",)
    """The labels that name the runs behind one figure. With several, a condition may start with one, as in `top.`."""
    ignored: tuple[str, ...] = ()
    """Roles whose runs do not pick the rows."""
    labels: dict[str, str | None] = field(default_factory=dict)
    """Those of the parts that are claimed about."""
    among: dict[str, Any] = field(default_factory=dict)
    """The values of axes that all its runs have."""
    drawn: bool = False
    """Whether the figure rests on a random draw of its own."""


@dataclass(frozen=True)
class Claimable:
    """Further keys of a claim's `figure`, for a table whose rows a run and a layer do not pick."""

    figure: type[Figure]
    source: "Callable[[Planning, Any, Callable[[KeyPath, str], InputError]], Source]"
    """Given the figure, and a maker of errors about its keys."""


@dataclass(frozen=True)
class Analysis:
    """The planning functions import no torch. A `Code` is a function, or a `"module:name"` that only a job imports."""

    settings: Any
    """The type of its key under `analyses`: a `Settings` class. Or a mapping of any number of keys to their types. A
    class that a job reads may define `smoke(self, rows)`, which gives the values that cut its work down in a smoke
    test."""
    plan: "Callable[[Planning], Iterable[Part]]" = lambda _: ()
    """`(planning)` gives a `Part` for each step. Make steps with `planning.step`, and parts with `run_part`."""
    steps: Mapping[str, Kind] = field(default_factory=dict)
    """A `Kind` for each name. Each gets a Snakemake rule, and a key under `resources` unless it asks as another."""
    share: "Callable[[Planning, PlannedRun], Share | None]" = lambda *_: None
    """`(planning, run)` gives a `Share` with its settings, for an analysis that is too small for a job of its own. All
    of these share one pass over the cache, in the run's `analyse` step."""
    reader: Code | None = None
    """The subclass of `lamina.steps.analyse.CacheReader` that does that share. Its `asks` names the measures that it
    wants, and its `read` is given them. It puts its figures in `self.out`, and their dependence on the rows in
    `self.out.add_deviations`."""
    tables: Mapping[str, Columns] = field(default_factory=dict)
    """Each table's columns. lamina fills in `run`. Claims may read the `float` columns of one with `run` and
    `layer`."""
    columns: Sequence[str] = ()
    """The numbers that it adds to the `runs` table, which claims may read too."""
    metrics: "Callable[[Planning], Mapping[str, Metric]]" = lambda _: {}
    """`(planning)` gives a `Metric` for each name that it adds to `layers`. Each gets a figure, and claims may read
    it."""
    finish: Code | None = None
    """`(tables)` gives tables to replace, once the rows of all steps are gathered."""
    claims: Claimable | None = None
    """Further keys for a claim's `figure`, where a run and a layer do not pick a table's rows."""
    sections: Mapping[str, Section] = field(default_factory=dict)
    """A `Section` for each heading that it adds to the report."""
    findings: Code | None = None
    """`(tables, layout)` gives sentences, and short tables as `lamina.report.findings.Overview`."""
    opening: Code | None = None
    """Likewise, and `Chart`s too: the study's answer, which opens the page and ends what the terminal prints."""
    general: bool = False
    """Whether every study gets it. Its sentences then follow those on what the study asked for."""
    compared: Mapping[str, str] = field(default_factory=dict)
    """From a task's main metric to one of its own `metrics`, which the `ablation` table then compares too."""

    def keys(self, name: str) -> Mapping[str, Any]:
        return self.settings if isinstance(self.settings, Mapping) else {name: self.settings}
