"""The `ablation_settings` table, arranged as the report's table and plot read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from lamina.report.groups import Group, Layout


@dataclass(frozen=True)
class Block:
    """Settings that are set against one baseline."""

    baseline: Group
    groups: list[Group]
    rows: Mapping[str, Mapping[str, Mapping[str, Any]]]
    """By a group's first run, and then by layer."""


def blocks_of(settings: pl.DataFrame, layout: Layout) -> list[Block]:
    """In the layout's order."""
    groups, blocks = layout.by_run(), []
    for (base,), part in settings.partition_by("baseline_run", as_dict=True).items():
        rows: dict[str, dict[str, Any]] = {}
        for row in part.iter_rows(named=True):
            rows.setdefault(groups[row["run"]].runs[0], {})[row["layer"]] = row
        blocks.append(Block(groups[base], [group for group in layout.groups if group.runs[0] in rows], rows))
    return sorted(blocks, key=lambda block: layout.groups.index(block.groups[0]))


def varying(groups: Sequence[Group]) -> list[str]:
    return [axis for axis in groups[0].levels if len({group.levels[axis] for group in groups}) > 1]
