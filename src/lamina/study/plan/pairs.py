"""Pairs of runs that differ on one axis alone, or that a study names outright."""

import itertools
from collections.abc import Mapping, Sequence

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
    _check(study, pairs, where)
    free = {pairs.vary} if pairs.vary else _axes_behind(study, {*pairs.bottom, *pairs.top})
    following = _following_seeds(study, where) if pairs.bottom_seed == "next" else None
    shared = [axis.name for axis in study.axes if axis.name not in free and not (following and axis.keys == {"seed"})]
    chosen = [run for run in runs if run.matches(pairs.where)]
    # Grouping by the axes that are never null keeps this far from quadratic in a large grid.
    firm = [name for name in shared if all(run.levels[name] is not None for run in chosen)]
    groups: dict[tuple[object, ...], list[PlannedRun]] = {}
    for run in chosen:
        groups.setdefault(tuple(run.levels[name] for name in firm), []).append(run)
    found = [
        (bottom, top)
        for group in groups.values()
        for bottom, top in itertools.permutations(group, 2)
        if (not pairs.vary or bottom.levels[pairs.vary] != top.levels[pairs.vary])
        and all(_agree(bottom, top, name) for name in shared)
        and (not following or _follows(bottom, top, following))
        and bottom.matches(pairs.bottom)
        and top.matches(pairs.top)
    ]
    if found or study.only:
        return found
    if pairs.vary:
        raise study.document.error(where, f"no two of the chosen runs differ on '{pairs.vary}' alone")
    problem = f"no two runs fit `bottom` and `top`, and agree on the other axes ({', '.join(shared) or 'none'})"
    raise study.document.error(where, f"{problem}; name each axis on which they differ")


def _check(study: Study, pairs: Pairs, where: KeyPath) -> None:
    names = [axis.name for axis in study.axes]
    if pairs.vary is not None and pairs.vary not in names:
        raise study.document.error((*where, "vary"), f"'{pairs.vary}' is not an axis; {suggest(pairs.vary, names)}")
    for key in ("where", "bottom", "top"):

        def refuse(axis: str, problem: str, key: str = key) -> InputError:
            return study.document.error((*where, key, axis), problem)

        check_conditions(getattr(pairs, key), study.levels, refuse)


def _axes_behind(study: Study, names: set[str]) -> set[str]:
    """A run can be named by its `model`, `dataset` or `seed`, where the axis that sets it has another name."""
    known = {axis.name for axis in study.axes}
    return {axis.name for axis in study.axes if axis.name in names or axis.keys & (names - known)}


def _following_seeds(study: Study, where: KeyPath) -> dict[object, object]:
    """In the study's order, and the first follows the last. `--only` does not change it."""
    seeds = list(dict.fromkeys(levels["seed"] for levels in study.levels if levels["seed"] is not None))
    if len(seeds) < 2:
        raise study.document.error((*where, "bottom_seed"), "`next` needs two seeds; add one to the grid, or remove it")
    return dict(zip(seeds, [*seeds[1:], seeds[0]], strict=True))


def _follows(bottom: PlannedRun, top: PlannedRun, following: Mapping[object, object]) -> bool:
    below, above = bottom.levels["seed"], top.levels["seed"]
    return below is None or above is None or below == following[above]


def _agree(one: PlannedRun, other: PlannedRun, axis: str) -> bool:
    levels = one.levels[axis], other.levels[axis]
    return None in levels or levels[0] == levels[1]
