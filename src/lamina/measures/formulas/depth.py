"""How each sample's raw feature moves through the layers. Arguments are `[rows, width]`, and results `[rows]`."""

import numpy as np

from lamina.measures.kinds import Statistic, reads
from lamina.measures.summary import Array

_NO_INPUT = "a block's input is not among the layers, has another width, or is zero or not finite"


@reads(Statistic.STEP, centred=False, undefined_when=_NO_INPUT)
def block_influence(before: Array, after: Array) -> Array:
    """1 - cos(hˡ⁻¹, hˡ)."""
    return 1 - _cosine(before, after)


@reads(Statistic.STEP, centred=False, undefined_when=_NO_INPUT)
def angular_distance(before: Array, after: Array) -> Array:
    """arccos(cos(hˡ⁻¹, hˡ)) / π."""
    return np.asarray(np.arccos(_cosine(before, after)) / np.pi)


@reads(Statistic.STEP, centred=False, undefined_when=_NO_INPUT)
def update_size(before: Array, after: Array) -> Array:
    """‖hˡ - hˡ⁻¹‖ / ‖hˡ⁻¹‖."""
    return np.asarray(_norm(after - before) / _norm(before))


@reads(
    Statistic.PATH, centred=False, undefined_when="the first and last layers are equal, not finite or of other widths"
)
def line_distance(first: Array, here: Array, last: Array) -> Array:
    """The distance of hˡ from the straight line through h⁰ and hᴸ, over ‖hᴸ - h⁰‖."""
    line, offset = last - first, here - first
    along = np.vecdot(offset, line) / np.vecdot(line, line)
    return np.asarray(_norm(offset - along[:, None] * line) / _norm(line))


def _cosine(x: Array, y: Array) -> Array:
    return np.asarray(np.clip(np.vecdot(x, y) / (_norm(x) * _norm(y)), -1, 1))


def _norm(x: Array) -> Array:
    return np.asarray(np.sqrt(np.vecdot(x, x)))
