"""How the report looks."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from lamina.study.schema.base import Label, Settings, Several


def _check_size(size: list[float]) -> list[float]:
    if len(size) > 2 or not all(least <= inches <= 30 for inches, least in zip(size, (2, 1), strict=False)):
        raise ValueError("should be a width of 2 to 30 inches, or that and a height of 1 to 30, as in [5.5, 2]")
    return size


def _check_ends(ends: Sequence[float | None]) -> Sequence[float | None]:
    if len(ends) != 2 or (ends[0] is not None and ends[1] is not None and ends[0] >= ends[1]):
        raise ValueError("should be the lower end and then the higher, as in [0.5, 1]; null leaves an end free")
    return ends


class Report(Settings):
    """How the report and its figures look. A change here redraws them, and redoes nothing else."""

    size: Annotated[Several[float], AfterValidator(_check_size)] = []
    """The width of every figure in inches, or that and the height of a row of panels. Unset: to suit the panels."""
    font: Label | None = None
    """An installed font family, or `serif`, `sans-serif` or `monospace`."""
    font_size: Annotated[float, Field(ge=4, le=24)] | None = None
    """In points. Unset: 9, or what `style` says."""
    style: str | None = None
    """A matplotlib style file. The other keys here win over it. Its `axes.prop_cycle` draws the lines if it has enough
    for all, `image.cmap` colours the maps, and `figure.figsize` stands for `size`. `text.usetex` is refused, and the
    machine's own matplotlibrc is not read."""
    labels: dict[Label, Label] = {}
    """The words to show for an axis, a value of an axis, `AXIS=VALUE`, or a metric. The Parquet and CSV tables keep the
    study's own names."""
    order: dict[Label, Several[Any]] = {}
    """For an axis, the values that come first. The rest follow in the grid's order."""
    panels: Several[Label] | None = None
    """The axes whose values get a panel each; the others get a line each. Unset: those of models and data."""
    limits: dict[Label, Annotated[list[float | None], AfterValidator(_check_ends)]] = {}
    """For a metric or a measure, the two ends of its axis or colour scale; null leaves an end free. `saturated_by`,
    `validation/loss`, and stitching's `penalty` (in the unit that its axis shows) and `distance` count as metrics."""
