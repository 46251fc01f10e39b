"""What the analyses found, in sentences and in short tables."""

from collections.abc import Sequence
from dataclasses import dataclass

from lamina.registry import resolve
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


@dataclass(frozen=True)
class Findings:
    sentences: list[str]
    overviews: list[Overview]
    standing: list[str]
    """What a reader must know first."""
    notices: Sequence[str] = ()
    """About the report itself."""


def find(tables: Tables, layout: Layout, analyses: Sequence[Analysis], unfinished: Sequence[str]) -> Findings:
    found = [(one.general, item) for one in analyses if one.findings for item in resolve(one.findings)(tables, layout)]
    sentences = [item for _, item in sorted(found, key=lambda pair: pair[0]) if isinstance(item, str)]
    overviews = [item for _, item in found if isinstance(item, Overview)]
    return Findings(
        [*claim_sentences(tables["claims"]), *sentences], overviews, list(standing(tables, layout, unfinished))
    )
