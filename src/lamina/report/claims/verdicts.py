"""From the records of `lamina.study.plan.claims` to the rows of the `claims` table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from lamina.measures.resampling import ALPHA
from lamina.report.claims.intervals import Effect, Evidence, Interval, Sample, averaged, seeds_of, why_no_interval
from lamina.report.claims.reading import EXTREMES, Reader, UnreadableError
from lamina.report.claims.wording import figure_words
from lamina.report.precisions import mixed_precisions
from lamina.study.report_specs import Side, Test

COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("claim", "setting", "source", "published", "verdict"), pl.String),
    **dict.fromkeys(("effect", "low", "high"), pl.Float64),
    "seeds": pl.Int64,
    **dict.fromkeys(("figure", "expected"), pl.String),
    **dict.fromkeys(("mean_a", "mean_b"), pl.Float64),
    **dict.fromkeys(("method", "note"), pl.String),
    **dict.fromkeys(("testable", "survives"), pl.Boolean),
    "seeds_needed": pl.Int64,
}
_SEED_COUNTS = (*range(3, 11), 12, 15, 20, 25, 30, 40, 50, 70, 100, 150, 200, 300, 500, 1000)


@dataclass(frozen=True)
class _Outcome:
    claim: Test
    row: dict[str, Any] = field(default_factory=dict)
    effect: Effect | None = None
    """None if it has no interval."""

    def verdict(self, alpha: float = ALPHA, seeds: int = 0) -> str:
        return _verdict(self.claim, self.effect.interval(alpha, seeds)) if self.effect else "inconclusive"


def claims_table(claims: Sequence[Test], reader: Reader) -> pl.DataFrame:
    outcomes = [_given(_test(claim, reader), reader) for claim in claims]
    rows = []
    for outcome, survives in zip(outcomes, _survivors(outcomes), strict=True):
        claim, verdict = outcome.claim, outcome.verdict()
        row = claim.model_dump(include={"claim", "setting", "source", "published"})
        row |= {"verdict": verdict, "figure": figure_words(claim), "expected": _expected(claim)}
        if outcome.effect:
            row |= outcome.effect.interval()._asdict() | {"method": outcome.effect.method}
            row |= _what_would_decide(outcome, outcome.effect) if verdict == "inconclusive" else {"survives": survives}
        rows.append({"testable": True} | outcome.row | row)
    return pl.DataFrame(rows, schema=COLUMNS)


def _test(claim: Test, reader: Reader) -> _Outcome:
    if claim.problem:
        return _Outcome(claim, {"note": claim.problem, "testable": False})
    try:
        sides = [_read(side, reader) for side in claim.sides]
    except UnreadableError as error:
        return _Outcome(claim, {"note": str(error), "testable": False})
    highest = [EXTREMES.get(side.figure.over or "", True) for side in claim.sides]
    effect = Effect.of(sides, highest)
    means = (Effect.of([side], [own]).value for side, own in zip(sides, highest, strict=True))
    seeds = min((len(seeds_of(side[0])) for side in sides if seeds_of(side[0])), default=0)
    row: dict[str, Any] = {"effect": effect.value, "seeds": seeds}
    row |= dict(zip(("mean_a", "mean_b"), means, strict=False))
    runs = {run for side in claim.sides for one in side.replicates for runs in one.subjects for run in runs}
    if count := len(runs & reader.at_chance):
        problem = f"{count} of its {len(runs)} runs did not learn: they do no better than chance"
        row |= {"note": f"{problem}; if that is meant, list them under `controls`", "testable": False}
    elif mixed := mixed_precisions(reader.tables, runs):
        row |= {"note": mixed, "testable": False}
    elif any(side.source and side.source.drawn and not side.replicates[0].seeds for side in claim.sides):
        row |= {"seeds": 1, "note": "the figure rests on one random draw, which gives no interval"}
    elif claim.compares_strategies and _strategies(claim.sides[0], reader) == _strategies(claim.sides[1], reader):
        row |= {"note": "both sides come to the same layers, so nothing was compared", "testable": False}
    elif why := why_no_interval([sample for side in sides for sample in side]):
        row |= {"note": f"{why}; run three or more" if seeds == 1 else why}
    elif (interval := effect.interval()).low == interval.high and effect.method != "exact":
        row |= {"note": "neither the seeds nor the rows move it, which gives no interval"}
    else:
        return _Outcome(claim, row | ({} if seeds else {"note": "this speaks only of these weights"}), effect)
    return _Outcome(claim, row)


def _given(outcome: _Outcome, reader: Reader) -> _Outcome:
    """A condition is met if it is supported. A claim that has no figure keeps the note that says why."""
    for condition in outcome.claim.given if "effect" in outcome.row else ():
        if (verdict := (found := _test(condition, reader)).verdict()) != "supported":
            words = condition.claim or f"{figure_words(condition)} {_expected(condition)}"
            details = [condition.setting, None if found.effect else found.row["note"]]
            why = f"is {verdict}" + "".join(f" ({detail})" for detail in details if detail)
            note = f"it presupposes “{words}”, which {why}"
            return _Outcome(outcome.claim, outcome.row | {"note": note, "testable": False})
    return outcome


def _read(side: Side, reader: Reader) -> list[Sample]:
    """The settings of one seed are no further replicates. They are averaged here, or after their extremes are taken."""
    figure, count = side.figure, math.lcm(*(len(replicate.subjects) for replicate in side.replicates))
    subjects = [
        {tuple(one.seeds): one.subjects[at % len(one.subjects)] for one in side.replicates} for at in range(count)
    ]
    settings: list[Sample] = [
        {seeds: reader.read(figure, side.source, runs) for seeds, runs in own.items()} for own in subjects
    ]
    if figure.over in EXTREMES:
        if any(len({one.values.shape for one in sample.values()}) > 1 for sample in settings):
            raise UnreadableError(f"its seeds differ in their layers, so they have no '{figure.over}' in common")
        return settings
    mean = {seeds: averaged([sample[seeds] for sample in settings]) for seeds in settings[0]}
    if figure.over in ("argmin", "argmax"):
        step = float(np.mean([_farthest_rival(side, own, reader) for own in subjects]))
        mean = {seeds: replace(one, step=step) for seeds, one in mean.items()}
    return [mean]


def _farthest_rival(side: Side, subjects: dict[tuple[int, ...], list[str]], reader: Reader) -> int:
    """Seeds may agree on one of two peaks by chance. This is how far off a layer lies that they do not rule out."""
    read = {seeds: reader.by_layer(side.figure, side.source, runs) for seeds, runs in subjects.items()}
    layers = max((own for _, own in read.values()), key=len)
    if () in read or any(own != layers for _, own in read.values()):
        return 1 if () in read else layers[-1] - layers[0]
    curves = {seeds: curve if side.figure.over == "argmax" else -curve for seeds, (curve, _) in read.items()}
    best = int(averaged(list(curves.values())).values[0].argmax())
    gaps = Evidence([{seeds: curve.mapped(lambda array: array[best] - array) for seeds, curve in curves.items()}])
    rivals = np.array(layers)[gaps.bound(-1, ALPHA / len(layers)) <= 0]
    return max(1, int(np.abs(rivals - layers[best]).max()))


def _strategies(side: Side, reader: Reader) -> list[tuple[Any, ...]]:
    """`down-3` is `top-3` where the best layer turns out to be the last, which no plan can know."""
    return [reader.strategy(run) for replicate in side.replicates for runs in replicate.subjects for run in runs]


def _survivors(outcomes: Sequence[_Outcome]) -> list[bool]:
    """Holm's correction: each verdict that holds at the stricter level eases it for the rest."""
    tested, survives = sum(outcome.effect is not None for outcome in outcomes), [False] * len(outcomes)
    while left := tested - sum(survives):
        now = [had or one.verdict(ALPHA / left) != "inconclusive" for had, one in zip(survives, outcomes, strict=True)]
        if now == survives:
            break
        survives = now
    return survives


def _what_would_decide(outcome: _Outcome, effect: Effect) -> dict[str, Any]:
    """If the effect and its variances stay as they were measured."""
    seeds = outcome.row["seeds"]
    if not seeds:
        return {"note": "more held-out rows are needed to decide it"}
    if outcome.verdict(seeds=_SEED_COUNTS[-1]) != "inconclusive":
        count = next(n for n in _SEED_COUNTS if n > seeds and outcome.verdict(seeds=n) != "inconclusive")
        return {"seeds_needed": count, "note": f"about {count} seeds would decide it"}
    claim = outcome.claim
    if any(math.isclose(effect.value, claim.than + sign * (claim.margin or 0), abs_tol=1e-12) for sign in (-1, 1)):
        return {"note": "the effect lies on the bound itself"}
    if effect.settings[0].rests_on_rows:
        return {"note": "more held-out rows are needed to decide it, and not more seeds"}
    return {"note": f"even {_SEED_COUNTS[-1]:,} seeds would not decide it"}


def _verdict(claim: Test, interval: Interval) -> str:
    (low, high), margin = (round(end - claim.than, 12) for end in interval), claim.margin or 0.0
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
