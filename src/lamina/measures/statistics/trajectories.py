"""Feed per-layer formulas each sample's features at neighbouring layers, or at the two ends."""

from collections.abc import Sequence

import numpy as np

from lamina.measures.kinds import Measure, Statistic
from lamina.measures.layers import Chunk, Layer
from lamina.measures.sources import spans
from lamina.measures.summary import Array

_BLOCK_VALUES = 2**15


def operands(measure: Measure, layers: Sequence[Layer]) -> dict[int, tuple[int, ...]]:
    """For each layer at which the formula can be evaluated, the places of its arguments."""
    places = {layer.number: place for place, layer in enumerate(layers)}
    if measure.reads is Statistic.STEP:
        found: dict[int, tuple[int, ...]] = {
            place: (places[number - 1], place) for number, place in places.items() if number - 1 in places
        }
    else:
        found = {place: (places[min(places)], place, places[max(places)]) for place in places.values()}
    return {place: group for place, group in found.items() if len({layers[i].width for i in group}) == 1}


def row_values(measure: Measure, chunk: Chunk, layers: Sequence[Layer]) -> Array:
    """`[rows, layers]`. Always in float64: these formulas take small differences between nearly equal vectors."""
    values = np.full((len(chunk), len(layers)), np.nan)
    for place, group in operands(measure, layers).items():
        for rows in spans(len(chunk), max(1, _BLOCK_VALUES // layers[place].width)):
            values[rows, place] = measure.formula(*(chunk.raw(i)[rows].astype(np.float64) for i in group))
    return values
