"""A run's values of axes in a few words, the same in the terminal, MLflow and the report."""

from collections.abc import Iterable, Mapping
from typing import Any


def title_of(levels: Mapping[str, Any], axes: Iterable[str]) -> str:
    """A name speaks for itself; any other value comes with its axis. An axis with no effect is left out."""
    words = []
    for axis in axes:
        if (level := levels[axis]) is None:
            continue
        is_name = (
            isinstance(level, str) and not level[:1].isdigit() and level not in ("none", "default", "True", "False")
        )
        shown = int(level) if isinstance(level, float) and level.is_integer() else level
        words.append(level if is_name and level[:1] not in "[{" else f"{axis.rpartition('.')[2]}={shown}")
    return ", ".join(words)
