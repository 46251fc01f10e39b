"""A run's values of axes in a few words, the same in the terminal, MLflow and the report."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lamina.errors import InputError
from lamina.study.document import parse_value
from lamina.study.grid import is_level


@dataclass(frozen=True)
class Names:
    """The words for axes, their values and metrics."""

    labels: Mapping[str, str] = field(default_factory=dict)
    """The study's `report.labels`."""

    def axis(self, axis: str) -> str:
        return self.labels.get(axis, axis.rpartition(".")[2])

    def value(self, axis: str, level: Any) -> str:
        return self._label(axis, level) or str(int(level) if isinstance(level, float) and level.is_integer() else level)

    def title(self, levels: Mapping[str, Any], axes: Iterable[str]) -> str:
        """A name speaks for itself; any other value comes with its axis. An axis with no effect is left out."""
        return ", ".join(
            self.value(axis, level)
            if _is_name(level) or self._label(axis, level)
            else f"{self.axis(axis)}={self.value(axis, level)}"
            for axis in axes
            if (level := levels[axis]) is not None
        )

    def _label(self, axis: str, level: Any) -> str | None:
        """`AXIS=VALUE` wins over the value alone."""
        keys = [key for key in self.labels if names_value(key, axis, level)]
        return self.labels[max(keys, key=lambda key: key.startswith(f"{axis}="))] if keys else None


def title_of(levels: Mapping[str, Any], axes: Iterable[str]) -> str:
    return Names().title(levels, axes)


@functools.lru_cache(maxsize=None, typed=True)
def names_value(key: str, axis: str, level: Any) -> bool:
    """Whether a key of `report.labels` is about this value. Keys are text, and `1e-3` is the value 0.001."""
    text = key.removeprefix(f"{axis}=")
    try:
        return text == level or is_level(parse_value(text), level)
    except InputError:
        return False


def _is_name(level: Any) -> bool:
    is_word = isinstance(level, str) and not level[:1].isdigit() and level[:1] not in "[{"
    return is_word and level not in ("none", "default", "True", "False")
