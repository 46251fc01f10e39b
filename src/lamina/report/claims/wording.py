"""The `claims` table in words, for the page, the terminal and LaTeX."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from lamina.report.words import first_few
from lamina.study.report_specs import Test as PlannedTest

VERDICTS = ("supported", "contradicted", "inconclusive")
_MOST_NAMED = 3


@dataclass(frozen=True)
class Test:
    """One row of the table, as text."""

    setting: str
    effect: str
    sides: str
    interval: str
    seeds: str
    verdict: str
    note: str
    brief: str
    """The verdict, with the gist of its note."""


@dataclass(frozen=True)
class Statement:
    """One claim, with a test for each value of its `each`."""

    claim: str
    source: str | None
    published: str | None
    figure: str
    expected: str
    tests: list[Test]

    @property
    def tally(self) -> dict[str, int]:
        verdicts = [test.verdict for test in self.tests]
        return {verdict: verdicts.count(verdict) for verdict in VERDICTS if verdict in verdicts}


def figure_words(claim: PlannedTest) -> str:
    """What a claim measures, since its own words need not say."""
    figure = claim.figure
    words = figure.get("column") or figure["metric"]
    if "layer" in figure:
        layer = figure["layer"]
        words += f" at layer {layer}" if isinstance(layer, int) else f" at the {layer} layer"
    elif "over" in figure:
        layers = "layers {} to {}".format(*figure["layers"]) if "layers" in figure else "all layers"
        words = f"the {figure['over']} of {words} over {layers}"
    further = {
        key: value for key, value in figure.items() if key not in ("column", "metric", "layer", "over", "layers")
    }
    if conditions := further | claim.where:
        words += f" ({_conditions(conditions)})"
    if compare := claim.compare:
        first, second = (_conditions({key: values[at] for key, values in compare.items()}) for at in (0, 1))
        words += f" for {first}, less that for {second}"
    return str(words)


def _conditions(conditions: Mapping[str, Any]) -> str:
    return ", ".join(f"{key.removeprefix('figure.')}={_as_typed(value)}" for key, value in conditions.items())


def _as_typed(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_as_typed(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_typed, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def statements(claims: pl.DataFrame) -> list[Statement]:
    keys = ("claim", "source", "published", "figure", "expected")
    groups = itertools.groupby(claims.to_dicts(), key=lambda row: {key: row[key] for key in keys})
    return [Statement(**about, tests=list(map(_test, rows))) for about, rows in groups]


def claim_rows(claims: pl.DataFrame) -> tuple[list[str], list[list[str]]]:
    """A header and rows: each claim on a line of its own, with its tests and their notes below it."""
    rows = []
    for one in statements(claims):
        rows.append([f"{one.claim.rstrip('.')}. The effect is {one.figure}; expected {one.expected}."])
        rows += [[test.setting, test.effect, test.interval, test.seeds, test.verdict] for test in one.tests]
        for note in dict.fromkeys(test.note for test in one.tests if test.note):
            about = "; ".join(test.setting for test in one.tests if test.note == note)
            rows.append([f"Note{f' ({about})' if about else ''}: {note}."])
    return ["Claim", "Effect", "95% interval", "Seeds", "Verdict"], rows


def claim_tallies(claims: pl.DataFrame) -> tuple[list[str], list[list[str]]]:
    """A header, and one row for each claim."""
    rows = []
    for one in statements(claims):
        briefs = Counter(test.brief for test in one.tests)
        tallies = [f"{count} {brief}" if len(one.tests) > 1 else brief for brief, count in briefs.items()]
        rows.append([one.claim, ", ".join(tallies)])
    return ["Claim", "Verdict"], rows


def claim_sentences(claims: pl.DataFrame) -> Iterator[str]:
    if not (found := statements(claims)):
        return
    verdicts = claims["verdict"].to_list()
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in VERDICTS)
    tests = f", in {len(verdicts)} tests" if len(verdicts) > len(found) else ""
    yield f"The study states {len(found)} claim{'s' * (len(found) > 1)}{tests}: {counts}."
    if words := correction_words(claims):
        yield words
    if untestable := claims["testable"].not_().sum():
        yield f"{untestable} of the inconclusive could not be tested at all, and the report says why."
    against = [
        f"“{one.claim}”" + (f" ({count} of {len(one.tests)} settings)" if len(one.tests) > 1 else "")
        for one in found
        if (count := one.tally.get("contradicted"))
    ]
    if against:
        yield f"Contradicted: {first_few(against, _MOST_NAMED)}."


def correction_words(claims: pl.DataFrame) -> str:
    tested, survives = claims["low"].count(), claims["survives"].drop_nulls()
    if tested < 2 or survives.is_empty():
        return ""
    words = f"Of the {tested} tests with an interval, {len(survives)} reached a verdict, and {survives.sum()} of those"
    fallen = [f"“{claim}”" for claim in claims.filter(survives=False)["claim"].unique(maintain_order=True)]
    verb = "survives" if survives.sum() == 1 else "survive"
    undone = f" It undoes: {first_few(fallen, _MOST_NAMED)}." if fallen else ""
    return f"{words} {verb} Holm's correction for {tested} tests.{undone}"


def _test(row: Mapping[str, Any]) -> Test:
    # Enough digits to show on which side of zero each end lies, and the same for the whole row.
    smallest = min((abs(row[key]) for key in ("effect", "low", "high") if row[key]), default=1)
    digits = min(max(3, -math.floor(math.log10(smallest))), 6)

    def shown(*keys: str) -> list[str]:
        return [] if any(row[key] is None for key in keys) else [f"{row[key]:z.{digits}f}" for key in keys]

    fragile = "it does not survive the correction for the number of tests" if row["survives"] is False else None
    gist = "not once corrected" if fragile else None if row["testable"] else "untestable"
    gist = f"needs about {row['seeds_needed']} seeds" if row["seeds_needed"] else gist
    return Test(
        row["setting"] or "",
        "".join(shown("effect")),
        " against ".join(shown("mean_a", "mean_b")),
        " to ".join(shown("low", "high")) if row["method"] != "exact" else "exact",
        "" if row["seeds"] is None else str(row["seeds"]),
        row["verdict"],
        "; ".join(filter(None, [row["note"], fragile])),
        row["verdict"] + (f" ({gist})" if gist else ""),
    )
