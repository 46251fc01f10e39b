"""Picking runs by their values of axes. Null, for an axis with no effect, matches any value."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lamina.errors import InputError, suggest
from lamina.study.configs import Levels
from lamina.study.document import Document, KeyPath
from lamina.study.grid import Level, is_level


def satisfies(levels: Levels, conditions: Mapping[str, Any]) -> bool:
    """A condition is a value, or a list of alternatives."""
    return all((level := levels[axis]) is None or _allows(wanted, level) for axis, wanted in conditions.items())


def levels_on(axis: str, runs: Sequence[Levels]) -> list[Level]:
    """The values that these runs have, each once and in their order."""
    return [level for level in dict.fromkeys(run[axis] for run in runs) if level is not None]


def check_conditions(
    conditions: Mapping[str, Any], runs: Sequence[Levels], refuse: Callable[[str, str], InputError]
) -> None:
    """Refuse an axis or a value that no run has: a typing error would otherwise select nothing, in silence."""
    for axis, wanted in conditions.items():
        if axis not in runs[0]:
            raise refuse(axis, f"not an axis; {suggest(axis, runs[0])}")
        known = levels_on(axis, runs)
        if not known or any(is_level(wanted, level) for level in known):
            continue
        for value in wanted if isinstance(wanted, list) and wanted else [wanted]:
            if not any(is_level(value, level) for level in known):
                raise refuse(axis, f"no run has the value {value!r}; {suggest(value, known)}")


def check_written(document: Document, where: KeyPath, conditions: Mapping[str, Any], runs: Sequence[Levels]) -> None:
    check_conditions(conditions, runs, lambda axis, problem: document.error((*where, axis), problem))


def _allows(wanted: Any, level: Level) -> bool:
    return is_level(wanted, level) or (isinstance(wanted, list) and any(is_level(one, level) for one in wanted))
