"""What the stitching experiments found, in sentences."""

from collections.abc import Iterator

import polars as pl

from lamina.analyses.stitching.cases import IS_PAIR, Case, experiments_of, name_of, pairs_of
from lamina.report.curves import at_chance, pool
from lamina.report.groups import Group, Layout
from lamina.report.tables import Tables

MOST_SETTINGS = 4
"""An experiment with more pairings of settings is summed up in one sentence."""


def findings(tables: Tables, layout: Layout) -> Iterator[str]:
    guessing = at_chance(tables["runs"])
    for cases in experiments_of(tables, layout):
        # The paper's own fit, where there is one. Fine-tuning is no stitching, and is used only if it is alone.
        fit = "task" if "task" in cases[0].fits else cases[0].fits[0]
        lead = f"Stitching “{cases[0].experiment}” ({fit} fit)"
        if sum(len(case.bottoms) for case in cases) > MOST_SETTINGS:
            by_unit: dict[str, list[pl.DataFrame]] = {}
            for case in cases:
                by_unit.setdefault(case.unit, []).append(_curves(case, fit).filter(IS_PAIR))
            verdicts = "; ".join(_verdict(pl.concat(parts), unit, guessing) for unit, parts in by_unit.items())
            yield f"{lead}: {verdicts}{max(case.scope for case in cases)}."
        else:
            each = (_sentence(case, bottom, fit, guessing) for case in cases for bottom in case.bottoms)
            yield " ".join([f"{lead}.", *each])


def _curves(case: Case, fit: str) -> pl.DataFrame:
    """With the smallest kernel."""
    return case.curves.filter(fit=fit).filter(pl.col("kernel").eq_missing(pl.col("kernel").min()))


def _sentence(case: Case, bottom: Group, fit: str, guessing: set[str]) -> str:
    rows = _curves(case, fit)
    pairs = pairs_of(rows, bottom)
    random = rows.filter(pl.col("bottom").is_in(bottom.runs), control="random")
    beside = {"self control": rows.filter(control="self"), "random bottom": random}
    notes = [f"{name} {_range(own, 'penalty', case.unit)}" for name, own in beside.items() if len(own)]
    notes.append(f"debiased CKA {_range(pairs, 'cka_debiased')}")
    return (
        f"From {name_of(bottom, case.top)} into {case.top.title}, the mean penalty by layer is "
        f"{_range(pairs, 'penalty', case.unit)} {case.unit} ({'; '.join(notes)}); "
        f"{_verdict(pairs, case.unit, guessing)}{case.scope}."
    )


def _verdict(pairs: pl.DataFrame, unit: str, guessing: set[str]) -> str:
    """A top at chance has nothing to lose, so any bottom would pass for connected."""
    pairs, unfit = (pairs.filter(pl.col("top").is_in(list(guessing)) == which) for which in (False, True))
    if pairs.is_empty():
        return "there is no verdict, since the top does no better than chance"
    connected = pairs.unique(["bottom", "top"])["connected"]
    count = f"{connected.sum()} of {len(connected)} pairs are"
    if len(connected) == 1:
        count = "the pair is" if connected[0] else "the pair is not"
    worst = _number(pairs["penalty"].to_numpy().max(), unit)
    verdict = f"{count} connected at a tolerance of {pairs['tolerance'][0]:g} {unit}, and the worst cut costs {worst}"
    return verdict + ", without the tops that do no better than chance" * bool(len(unfit))


def _range(rows: pl.DataFrame, column: str, unit: str = "") -> str:
    curve = pool(rows.filter(pl.col(column).is_not_nan()), "layer_top", column)
    if curve is None:
        return "undefined"
    return " to ".join(dict.fromkeys(_number(end, unit) for end in (curve.mean.min(), curve.mean.max())))


def _number(value: float, unit: str) -> str:
    digits = {"points": 1, "nats": 3}.get(unit, 2)
    return f"{round(value, digits) + 0.0:.{digits}f}"
