"""Warnings that a number is undefined, or means less than it seems to."""

import inspect
import warnings
from collections.abc import Iterable, Mapping

import numpy as np

from lamina.errors import Notice, a_few
from lamina.measures.kinds import Measure, Statistic
from lamina.measures.layers import Layer
from lamina.measures.pairing import Comparison
from lamina.measures.statistics.grams import GramSums
from lamina.measures.statistics.rows import RowMean, RowNorms
from lamina.measures.summary import Array

# CKA is flagged when shuffled rows would score above this; CCA and Procrustes, under this many samples a column.
CHANCE_CKA, CCA_SAMPLES_A_COLUMN = 0.2, 10
_MOST_NAMED = 6


class MeasureWarning(Notice):
    """A value is undefined (and so NaN), or should be read with care. The message names the layers."""


def warn(message: str) -> None:
    """Warn at the caller's own line, outside the measures."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("lamina.measures", "lamina.api")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MeasureWarning, stacklevel=level)


def unusable_layers(task: Comparison, measures: Mapping[str, Measure]) -> None:
    centred = ", ".join(name for name, measure in measures.items() if measure.centred)
    for layer in task.layers:
        if not layer.finite:
            warn(f"{layer.name} holds values that are not finite, so every measure of it is undefined (NaN)")
        elif centred and not layer.varies:
            warn(f"{layer.name} is constant, so these are undefined (NaN) for it: {centred}")


def undefined_pairs(task: Comparison, name: str, measure: Measure, values: Array) -> None:
    """Account for each NaN of `values`, `[layers of a, layers of b]`, that `unusable_layers` has not."""
    pairs = [(task.layers[task.left[i]], task.layers[task.right[j]]) for i, j in np.argwhere(np.isnan(values))]
    pairs = [pair for pair in pairs if all(_usable(layer, measure) for layer in pair)]
    if measure.reads is Statistic.ROW_PRODUCTS:
        if unequal := [layer for x, y in pairs if x.width != y.width for layer in (x, y)]:
            widths = ", ".join(dict.fromkeys(f"{layer.name} has {layer.width}" for layer in unequal))
            warn(f"{name} is undefined (NaN) between layers of unequal width: {widths}")
        pairs = [(x, y) for x, y in pairs if x.width == y.width]
    if pairs:
        selves = [x for x, y in pairs if x is y]
        others = [f"{x.name} with {y.name}" for x, y in pairs if x not in selves and y not in selves]
        where = ", ".join([*(layer.name for layer in selves), *others])
        warn(f"{name} is undefined (NaN) for {where}: {measure.undefined_when}")


def undefined_layers(task: Comparison, name: str, measure: Measure, values: Array) -> None:
    """As `undefined_pairs`, for a per-layer measure. No block makes the embedding, so its NaN step is expected."""
    layers = [task.own[place] for place in np.flatnonzero(np.isnan(values))]
    if measure.reads is Statistic.STEP:
        layers = [layer for layer in layers if layer.number]
    if layers := [layer for layer in layers if _usable(layer, measure)]:
        warn(f"{name} is undefined (NaN) for {_names(layers)}: {measure.undefined_when}")


def rows_left_out(task: Comparison, name: str, rows: RowMean) -> None:
    counts = rows.count.diagonal() if rows.count.ndim == 2 else rows.count
    partial = [(task.layers[place], count) for place, count in enumerate(counts) if 0 < count < task.samples]
    if partial:
        where = ", ".join(f"{task.samples - count} at {layer.name}" for layer, count in partial)
        warn(
            f"{name} is undefined for a vector of length 0, so its mean leaves out some of {task.samples} rows: {where}"
        )


def few_samples(task: Comparison, name: str, measure: Measure, samples: int, sums: GramSums | None) -> None:
    if measure.reads is Statistic.COVARIANCES:
        flagged = [samples < CCA_SAMPLES_A_COLUMN * layer.width for layer in task.layers]
    else:
        flagged = [measure.biased and samples < layer.width for layer in task.layers]
    level = "well above 0"
    if measure.biased and measure.reads is Statistic.GRAM_SUMS and sums:
        # The mean CKA of a layer with its own shuffled rows.
        with np.errstate(invalid="ignore"):
            chance = sums.traces**2 / ((samples - 1) * sums.hsic().diagonal())
        flagged = list(np.logical_or(flagged, chance > CHANCE_CKA))
        level = f"up to {np.nanmax([0, *chance]):.2f}"
    if layers := [layer for layer, flag in zip(task.layers, flagged, strict=True) if flag and layer.varies]:
        is_cka = measure.reads is Statistic.GRAM_SUMS
        cure = "cka_debiased, as a study's report does" if is_cka else "the shuffled baseline"
        warn(
            f"{samples} samples are few for the width (up to {max(layer.width for layer in layers)}) of "
            f"{_names(layers)}: unrelated features would score a {name} of {level}; use more samples, or {cure}"
        )


def capped_spectra(task: Comparison, name: str) -> None:
    if layers := [layer for layer in task.own if layer.varies and task.samples <= layer.width]:
        warn(
            f"{task.samples} samples are few for the width of {_names(layers)}: "
            f"{name} is capped by the number of samples; compare it only at equal numbers"
        )


def heavy_rows(task: Comparison, norms: RowNorms) -> None:
    if heavy := norms.rows_holding_half():
        where = a_few([f"{count} at {task.layers[place].name}" for place, count in heavy.items()], _MOST_NAMED)
        warn(
            f"a few of the {task.samples} rows hold most of the variance ({where}), so CKA and other measures of "
            "covariance mostly describe those rows; in a language model, try leaving out the first positions, "
            "as a study's report does"
        )


def _usable(layer: Layer, measure: Measure) -> bool:
    return layer.varies if measure.centred else layer.finite


def _names(layers: Iterable[Layer]) -> str:
    return a_few([layer.name for layer in layers], _MOST_NAMED)
