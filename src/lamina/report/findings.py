"""What the analyses found, in sentences and in short tables."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lamina.registry import resolve
from lamina.report.canvas import Chart
from lamina.report.claims.wording import claim_sentences
from lamina.report.groups import Layout
from lamina.report.standing import standing
from lamina.report.tables import Tables
from lamina.study.analysis import Analysis


@dataclass(frozen=True)
class Overview:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    name: str = ""
    """Of its LaTeX file, which then takes the place of the file of a table by that name."""
    keys: int = 1
    """How many columns name the row. The rest are numbers."""
    bold: Sequence[tuple[int, int]] = ()
    """Cells, by row and column."""
    rules: Sequence[int] = ()
    """The rows that start a new group."""
    minor: Sequence[int] = ()
    """Columns that a narrow terminal leaves out."""
    folded: bool = False
    """Whether it is for looking things up: closed on the page, and left out of the terminal."""


@dataclass(frozen=True)
class Findings:
    sentences: list[str]
    overviews: list[Overview]
    standing: list[str]
    """What a reader must know first."""
    notices: Sequence[str] = ()
    """About the report itself."""
    answers: Sequence[str] = ()
    """The sentences that open the report."""
    answer_tables: Sequence[Overview] = ()


def find(
    tables: Tables, layout: Layout, analyses: Sequence[Analysis], unfinished: Sequence[str]
) -> tuple[Findings, list[Chart]]:
    """With the figures that open the report."""
    found = [(one.general, item) for one in analyses if one.findings for item in resolve(one.findings)(tables, layout)]
    opening = [item for one in analyses if one.opening for item in resolve(one.opening)(tables, layout)]
    sentences = [item for _, item in sorted(found, key=lambda pair: pair[0]) if isinstance(item, str)]
    findings = Findings(
        [*claim_sentences(tables["claims"]), *sentences],
        _named([item for _, item in found], "overview"),
        list(standing(tables, layout, unfinished)),
        answers=[item for item in opening if isinstance(item, str)],
        answer_tables=_named(opening, "answer"),
    )
    return findings, [item for item in opening if isinstance(item, Chart)]


def _named(items: Sequence[object], stem: str) -> list[Overview]:
    numbers = itertools.count(1)
    return [replace(one, name=one.name or f"{stem}-{next(numbers)}") for one in items if isinstance(one, Overview)]
