"""Pairs of runs that differ on one axis alone, or that a study names outright."""

import itertools
from collections.abc import Mapping, Sequence

from lamina.errors import suggest
from lamina.study.configs import Levels
from lamina.study.document import KeyPath
from lamina.study.load import Study
from lamina.study.matching import check_written, levels_on, satisfies
from lamina.study.plan.runs import PlannedRun
from lamina.study.schema.pairs import Pairs


def find_pairs(
    study: Study, runs: Sequence[PlannedRun], pairs: Pairs, where: KeyPath
) -> list[tuple[PlannedRun, PlannedRun]]:
    """(bottom, top) pairs. `--only` may leave none; otherwise that is a mistake in the study."""
    _check(study, pairs, where)
    free = {pairs.vary} if pairs.vary else _axes_behind(study, {*pairs.bottom, *pairs.top})
    following = _following_seeds(study, where) if pairs.bottom_seed == "next" else None
    shared = [axis.name for axis in study.axes if axis.name not in free and not (following and axis.is_seed)]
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
    if pairs.bottom_seed == "other" and found:
        return _with_other_seeds(study, chosen, pairs, found)
    if found or study.only:
        return found
    if pairs.vary:
        raise study.document.error(where, f"no two of the chosen runs differ on '{pairs.vary}' alone")
    problem = f"no two runs fit `bottom` and `top`, and agree on the other axes ({', '.join(shared) or 'none'})"
    raise study.document.error(where, f"{problem}; name each axis on which they differ")


def _with_other_seeds(
    study: Study, runs: Sequence[PlannedRun], pairs: Pairs, found: Sequence[tuple[PlannedRun, PlannedRun]]
) -> list[tuple[PlannedRun, PlannedRun]]:
    """Runs of one seed share their first weights. So the bottom moves to a later seed, or else the top to an earlier.

    The choice is made among all the study's cells, so `--only` can leave a pair out but never changes it.
    """

    def setting(levels: Levels) -> tuple[object, ...]:
        return tuple(levels[axis.name] for axis in study.axes if not axis.is_seed)

    seeds: list[object] = [*levels_on("seed", study.levels)]
    cells = {(setting(levels), levels["seed"]): levels for levels in study.levels if satisfies(levels, pairs.where)}
    planned = {(setting(levels), levels["seed"]): run for run in runs for levels in (run.levels, *run.aliases)}

    def others(run: PlannedRun, conditions: Mapping[str, object], step: int) -> list[PlannedRun | None]:
        at = seeds.index(run.levels["seed"])
        order = [*seeds[at + 1 :], *seeds[:at]][::step]
        keys = [(setting(levels), seed) for seed in order for levels in (run.levels, *run.aliases)]
        return [planned.get(key) for key in keys if key in cells and satisfies(cells[key], conditions)]

    moved: list[tuple[PlannedRun | None, PlannedRun | None]] = []
    for bottom, top in found:
        options: list[tuple[PlannedRun | None, PlannedRun | None]] = []
        if top.levels["seed"] is not None and bottom.levels["seed"] == top.levels["seed"]:
            options += [(other, top) for other in others(bottom, pairs.bottom, 1)]
            options += [(bottom, other) for other in others(top, pairs.top, -1)]
        moved.append(options[0] if options else (bottom, top))
    return list({(bottom.id, top.id): (bottom, top) for bottom, top in moved if bottom and top}.values())


def _check(study: Study, pairs: Pairs, where: KeyPath) -> None:
    names = [axis.name for axis in study.axes]
    if pairs.vary is not None and pairs.vary not in names:
        raise study.document.error((*where, "vary"), f"'{pairs.vary}' is not an axis; {suggest(pairs.vary, names)}")
    for key in ("where", "bottom", "top"):
        check_written(study.document, (*where, key), getattr(pairs, key), study.levels)


def _axes_behind(study: Study, names: set[str]) -> set[str]:
    """A run can be named by its `model`, `dataset` or `seed`, where the axis that sets it has another name."""
    known = {axis.name for axis in study.axes}
    return {axis.name for axis in study.axes if axis.name in names or axis.keys & (names - known)}


def _following_seeds(study: Study, where: KeyPath) -> dict[object, object]:
    """In the study's order, and the first follows the last. `--only` does not change it."""
    if len(seeds := levels_on("seed", study.levels)) < 2:
        raise study.document.error((*where, "bottom_seed"), "`next` needs two seeds; add one to the grid, or remove it")
    return dict(zip(seeds, [*seeds[1:], seeds[0]], strict=True))


def _follows(bottom: PlannedRun, top: PlannedRun, following: Mapping[object, object]) -> bool:
    below, above = bottom.levels["seed"], top.levels["seed"]
    return below is None or above is None or below == following[above]


def _agree(one: PlannedRun, other: PlannedRun, axis: str) -> bool:
    levels = one.levels[axis], other.levels[axis]
    return None in levels or levels[0] == levels[1]
