"""One sentence for each axis: which value is best early on, and what it costs the last layer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from lamina.analyses.ablation.units import Unit, is_noise
from lamina.report.groups import Layout

_Row = Mapping[str, Any]


def sentences(best: pl.DataFrame, layout: Layout) -> Iterator[str]:
    """Axes of models and data come last. Where data sets differ in their metric, the commonest one speaks."""
    for axis in sorted(layout.groups[0].levels, key=lambda axis: axis in layout.subjects):
        parts = best.filter(axis=axis).partition_by("metric", "split")
        if parts:
            rows = max(parts, key=lambda part: part["settings"][0]).to_dicts()
            words = _sentence(axis, rows, layout)
        else:
            words = "no two runs with a result by one metric differ in this alone, so nothing can be said of it"
        yield f"{layout.words(axis, axis)}: {words}."


def _sentence(axis: str, rows: Sequence[_Row], layout: Layout) -> str:
    groups, unit = layout.by_run(), Unit.of(rows[0], layout)
    leader = groups[rows[0]["run"]]
    named = [leader, *(groups[row["rival_run"]] for row in rows)]

    def name(row: _Row) -> str:
        rival = groups[row["rival_run"]]
        return rival.apart_from(leader) if rival.levels[axis] is None else layout.value(axis, rival, named)

    def amount(row: _Row, place: int) -> str:
        return unit.text(abs(row["delta"])) + " points" * (unit.is_share and not place)

    if not any(row["delta"] for row in rows):
        tied = " and ".join(dict.fromkeys([layout.value(axis, leader, named), *map(name, rows)]))
        ends = " and the ".join(dict.fromkeys(row["layer"] for row in rows))
        return f"no value leads, since {tied} have the same mean {unit.words} at the {ends} layer"
    early, late = ([row for row in rows if (row["layer"] == rows[0]["layer"]) == same] for same in (True, False))
    is_clear = all(row["low"] is not None and not is_noise(row) and row["delta"] * unit.sign > 0 for row in early)
    verb = (
        "is best" if is_clear and axis not in layout.subjects and not any(row["reversed"] for row in early) else "leads"
    )
    leads = [
        f"{amount(row, place)} {'ahead of' if row['delta'] * unit.sign >= 0 else 'behind'} {name(row)}"
        for place, row in enumerate(early)
    ]
    words = f"{layout.value(axis, leader, named)} {verb} in {unit.words} at the {rows[0]['layer']} layer, "
    words += _joined(leads, early)
    if late:
        verbs = ["gains " if row["delta"] * unit.sign > 0 else "costs " for row in late]
        costs = [
            f"{verbs[place] * (verbs[place] not in verbs[:place])}{amount(row, place)} against {name(row)}"
            for place, row in enumerate(late)
        ]
        words += f"; at the last layer it {_joined(costs, late)}"
    if rows[0]["left_out"]:
        whole = rows[0]["settings"] + rows[0]["left_out"]
        words += f", over the {rows[0]['settings']} of {whole} settings that have the same values and seeds"
    return words


def _joined(parts: Sequence[str], rows: Sequence[_Row]) -> str:
    doubts = [_doubt(row) for row in rows]
    if len(parts) > 1 and doubts[0] and len(set(doubts)) == 1:
        return f"{' and '.join(parts)} (both {doubts[0]})"
    return " and ".join(part + f" ({doubt})" * bool(doubt) for part, doubt in zip(parts, doubts, strict=True))


def _doubt(row: _Row) -> str:
    if row["low"] is None:
        return "untested, with one seed" if row["seeds"] == 1 else "untested, with no interval"
    reverse = [f"clearly the reverse in {row['reversed']} of {row['settings']} settings"] * bool(row["reversed"])
    noise = ["within the noise" + " of two seeds" * (row["seeds"] == 2)] * is_noise(row)
    return ", and ".join([*noise, *reverse])
