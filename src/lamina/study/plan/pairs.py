"""Pairs of runs that differ on one axis alone."""

import itertools
from collections.abc import Sequence

from lamina.errors import InputError, suggest
from lamina.study.document import KeyPath
from lamina.study.load import Study
from lamina.study.matching import check_conditions
from lamina.study.plan.runs import PlannedRun
from lamina.study.schema.pairs import Pairs


def find_pairs(
    study: Study, runs: Sequence[PlannedRun], pairs: Pairs, where: KeyPath
) -> list[tuple[PlannedRun, PlannedRun]]:
    """(bottom, top) pairs. `--only` may leave none; otherwise that is a mistake in the study."""
    names = [axis.name for axis in study.axes]
    if pairs.vary not in names:
        raise study.document.error((*where, "vary"), f"'{pairs.vary}' is not an axis; {suggest(pairs.vary, names)}")
    for key, conditions in (("where", pairs.where), ("top", pairs.top)):

        def refuse(axis: str, problem: str, key: str = key) -> InputError:
            return study.document.error((*where, key, axis), problem)

        check_conditions(conditions, study.levels, refuse)
    chosen = [run for run in runs if run.matches(pairs.where)]
    others = [name for name in names if name != pairs.vary]
    # Grouping by the axes that are never null keeps this far from quadratic in a large grid.
    firm = [name for name in others if all(run.levels[name] is not None for run in chosen)]
    groups: dict[tuple[object, ...], list[PlannedRun]] = {}
    for run in chosen:
        groups.setdefault(tuple(run.levels[name] for name in firm), []).append(run)
    found = [
        (bottom, top)
        for group in groups.values()
        for bottom, top in itertools.permutations(group, 2)
        if bottom.levels[pairs.vary] != top.levels[pairs.vary]
        and all(_agree(bottom, top, name) for name in others)
        and top.matches(pairs.top)
    ]
    if not found and not study.only:
        raise study.document.error(where, f"no two of the chosen runs differ on '{pairs.vary}' alone")
    return found


def _agree(one: PlannedRun, other: PlannedRun, axis: str) -> bool:
    levels = one.levels[axis], other.levels[axis]
    return None in levels or levels[0] == levels[1]
