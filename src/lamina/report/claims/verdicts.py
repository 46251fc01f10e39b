"""From the records of `lamina.study.plan.claims` to the rows of the `claims` table."""

from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

import polars as pl

from lamina.report.claims.intervals import Interval, Sample, effect_of, mean_of, seeds_of, t_interval
from lamina.report.claims.reading import Reader, Reading, UnreadableError
from lamina.report.claims.wording import figure_words
from lamina.report.tables import Tables
from lamina.study.report_specs import Side, Test

COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("claim", "setting", "source", "published", "verdict"), pl.String),
    **dict.fromkeys(("effect", "low", "high"), pl.Float64),
    "seeds": pl.Int64,
    **dict.fromkeys(("figure", "expected"), pl.String),
    **dict.fromkeys(("mean_a", "mean_b"), pl.Float64),
    **dict.fromkeys(("method", "note"), pl.String),
}


def claims_table(claims: Sequence[Test], tables: Tables, controls: Collection[str] = ()) -> pl.DataFrame:
    """`controls` are the runs that are not meant to learn."""
    reader = Reader(tables, controls)
    words = {"claim", "setting", "source", "published"}
    rows = [
        claim.model_dump(include=words)
        | {"verdict": "inconclusive", "figure": figure_words(claim), "expected": _expected(claim)}
        | _test(claim, reader)
        for claim in claims
    ]
    return pl.DataFrame(rows, schema=COLUMNS)


def _test(claim: Test, reader: Reader) -> dict[str, Any]:
    if claim.problem:
        return {"note": claim.problem}
    try:
        readings = [_read(side, reader) for side in claim.sides]
    except UnreadableError as error:
        return {"note": str(error)}
    sides: list[Sample] = [{seeds: reading.value for seeds, reading in side.items()} for side in readings]
    seeds = min((len(seeds_of(side)) for side in sides if seeds_of(side)), default=0)
    means = dict(zip(("mean_a", "mean_b"), map(mean_of, sides), strict=False))
    found: dict[str, Any] = {"effect": effect_of(sides), "seeds": seeds, **means}
    runs = {run for side in claim.sides for one in side.replicates for runs in one.subjects for run in runs}
    if count := len(runs & reader.at_chance):
        problem = f"{count} of its {len(runs)} runs did not learn: they do no better than chance"
        return found | {"note": f"{problem}; if that is meant, list them under `controls`"}
    if any(
        side.source and side.source.drawn and not seeds_of(sample)
        for side, sample in zip(claim.sides, sides, strict=True)
    ):
        return found | {"seeds": 1, "note": "the figure rests on one random draw, which gives no interval"}
    if claim.compares_strategies and _strategies(claim.sides[0], reader) == _strategies(claim.sides[1], reader):
        return found | {"note": "both sides come to the same layers, so nothing was compared"}
    interval = t_interval(sides) if seeds else _over_samples([side[()] for side in readings])
    if interval is None:
        note = "one seed gives no interval" if seeds == 1 else "one seed has a part in every pair"
        return found | {"note": note}
    if not seeds:
        over = "" if interval.method == "exact" else ", and the interval is over samples"
        found["note"] = f"nothing is random, so this speaks only of these weights and this data{over}"
    elif interval.low == interval.high:
        # A figure that moves in steps ties by chance: with no effect, up to 1 in 16 at two seeds, 1 in 64 at three.
        if seeds == 2:
            return found | {"note": "two seeds that agree exactly give no interval"}
        found["note"] = "all seeds agree exactly"
    return found | vars(interval) | {"verdict": _verdict(claim, interval)}


def _read(side: Side, reader: Reader) -> dict[tuple[int, ...], Reading]:
    """The settings of one seed are averaged: they are no further replicates."""
    return {
        tuple(replicate.seeds): Reading(
            *map(fmean, zip(*(reader.read(side.figure, side.source, runs) for runs in replicate.subjects), strict=True))
        )
        for replicate in side.replicates
    }


def _strategies(side: Side, reader: Reader) -> list[tuple[Any, ...]]:
    """`down-3` is `top-3` where the best layer turns out to be the last, which no plan can know."""
    return [reader.strategy(run) for replicate in side.replicates for runs in replicate.subjects for run in runs]


def _over_samples(sides: Sequence[Reading]) -> Interval:
    """For models as they come. The difference of two intervals is wider than it need be, and never too narrow."""
    first, second, *_ = *sides, Reading(0, 0, 0)
    low, high = first.low - second.high, first.high - second.low
    return Interval(low, high, "exact" if low == high else "bootstrap over samples")


def _verdict(claim: Test, interval: Interval) -> str:
    low, high, margin = (
        round(interval.low - claim.than, 12),
        round(interval.high - claim.than, 12),
        claim.margin or 0.0,
    )
    match claim.expect:
        case "higher":
            holds, fails = low > 0, high <= 0
        case "lower":
            holds, fails = high < 0, low >= 0
        case _:
            holds, fails = -margin <= low and high <= margin, low > margin or high < -margin
    return "supported" if holds else "contradicted" if fails else "inconclusive"


def _expected(claim: Test) -> str:
    than = f"{claim.than:g}"
    return {"higher": f"> {than}", "lower": f"< {than}"}.get(claim.expect) or f"{than} ± {claim.margin:g}"
