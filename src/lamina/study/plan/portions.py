"""Whether two splits can share a row, told from the plan alone.

`lamina.data.cuts` puts a source's rows in one order, and takes test rows off its front, then validation rows. So a
split is a stretch of that order. A `limit` only thins a stretch out, and never moves it. Identical rows share one
place in the order.
"""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from lamina.study.schema.data import DEFAULT_VALIDATION_ROWS, DEFAULT_VALIDATION_SHARE
from lamina.study.schema.prepare import Size


@dataclass(frozen=True)
class Portion:
    """The stretch that one split takes of its source."""

    holders: frozenset[Hashable]
    """The source's files, or whatever else holds its rows."""
    order: dict[str, Any]
    """All that decides the order of the source's rows."""
    grouped: bool
    sheet: str | None = None
    before: tuple[Size, ...] = ()
    """The cuts in front of it."""
    size: Size | None = None
    """None for all the rest."""

    def cut(self, size: Size) -> tuple["Portion", "Portion"]:
        """What is cut off the front, and what is left."""
        return replace(self, size=size), replace(self, before=(*self.before, size))

    def may_overlap(self, other: "Portion | None") -> bool:
        if other is None or not self.holders & other.holders:
            return False
        sheets = {(one.sheet or "").strip().casefold() for one in (self, other)}
        if len(sheets - {""}) == 2 and len(self.holders | other.holders) == 1:
            return False
        return self.order != other.order or not (self._ends_before(other) or other._ends_before(self))

    def _ends_before(self, other: "Portion") -> bool:
        """Whatever the number of rows, which only a job knows."""
        if self.size is None:
            return False
        ours, theirs = (*self.before, self.size), other.before
        if self.grouped:  # A cut passes over the groups that would overfill it, so only equal cuts are alike.
            return ours == theirs[: len(ours)]
        counts = [[size for size in sizes if not isinstance(size, str) and size >= 1] for sizes in (ours, theirs)]
        if len(counts[0]) == len(ours) and sum(counts[0]) <= sum(counts[1]):
            return True
        return any(all(map(_at_most, ours, some)) for some in itertools.permutations(theirs, len(ours)))


def _at_most(size: Size, other: Size) -> bool:
    if isinstance(other, str):
        return size == other
    if isinstance(size, str):
        return _at_most(DEFAULT_VALIDATION_SHARE, other) or _at_most(DEFAULT_VALIDATION_ROWS, other)
    return (size < 1) == (other < 1) and size <= other
