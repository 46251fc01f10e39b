"""`analyses.stitching`."""

from typing import Annotated, Literal

from pydantic import Field

from lamina.registry import STITCH_FITS
from lamina.study.schema.base import Count, Settings, Unordered, named_in
from lamina.study.schema.pairs import Pairs


class StitchOptions(Settings):
    """What one `stitch` step depends on, beside its pair and its fit."""

    max_rows: Count | None = 10_000
    """The map is fitted on at most this many training rows, the same for every pair; null for all."""


class Stitching(StitchOptions, Pairs):
    """One run's first layers feed another's remaining ones, through a fitted map."""

    fit: Annotated[Unordered[Annotated[str, named_in(STITCH_FITS)]], Field(min_length=1)] = ["least-squares"]
    """How the map is fitted."""
    controls: Unordered[Literal["self", "random"]] = ["random", "self"]
    """`self` stitches the top to itself; `random` takes an untrained network of the bottom's architecture."""
