"""The entry points: check a request, run its measures, and say what is wrong with the numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamina.errors import InputError
from lamina.measures import caveats, subsampled
from lamina.measures.kinds import Choices, Measure, Statistic, chosen, reading
from lamina.measures.options import Options
from lamina.measures.pairing import Comparison, comparison
from lamina.measures.sources import named
from lamina.measures.streamed import stream
from lamina.measures.summary import Array
from lamina.registry import LAYER_MEASURES, MEASURES

# Beyond this, fourth powers leave the range of float64.
_LARGEST = 1e60


@dataclass(frozen=True)
class Survey:
    """The results of `survey`, each by the measure's name."""

    pairs: dict[str, Array]
    """`[layers of a, layers of b]`."""
    layers: dict[str, Array]
    """`[layers of a]`."""
    per_sample: dict[str, Array]
    """If asked for, the values behind each measure that is a mean over samples, with samples as a first axis."""
    samples: dict[str, int]
    """How many rows the measure saw: all, or the subsample."""
    passes: int
    """Passes over the rows, beside any that finds the means."""


def compare(
    a: Any, b: Any = None, measures: Choices = ("cosine", "cka"), *, inputs: Any = None, **options: Any
) -> dict[str, Array]:
    """Each measure as `[layers of a, layers of b]`, where `b` defaults to `a`. The arguments are those of `survey`."""
    return survey(a, b, measures, inputs=inputs, **options).pairs


def profile(source: Any, names: Choices = tuple(LAYER_MEASURES.entries), **options: Any) -> dict[str, Array]:
    """Each per-layer measure as `[layers]`, in the order of the source's layers."""
    return survey(source, layer_measures=names, **options).layers


def survey(
    a: Any,
    b: Any = None,
    measures: Choices = (),
    layer_measures: Choices = (),
    *,
    inputs: Any = None,
    per_sample: bool = False,
    **options: Any,
) -> Survey:
    """Pair measures between `a` and `b`, and per-layer measures of `a`, from shared passes.

    `a` and `b` are sources, or what `ArraySource.of` takes.
    A measure is a name, or a function of two `[samples, width]` arrays (of one, for a per-layer measure). Deconfounded
    measures need `inputs`: `[samples, ...]`, or a source of one layer. `options` are the fields of `Options`.
    """
    pair, layer = chosen(measures, MEASURES), chosen(layer_measures, LAYER_MEASURES)
    return _run(comparison(a, b, inputs), pair, layer, Options.of(options), per_sample)


def shuffled_baseline(
    a: Any, b: Any = None, measures: Choices = ("cosine", "cka"), *, inputs: Any = None, **options: Any
) -> dict[str, Array]:
    """What `compare` gives by chance: each row of `a` is paired with another sample's row of `b`, picked by `seed`."""
    settings = Options.of(options)
    return _run(comparison(a, b, inputs, settings.seed), chosen(measures, MEASURES), {}, settings, False).pairs


def _run(
    task: Comparison, pair: Mapping[str, Measure], layer: Mapping[str, Measure], options: Options, per_sample: bool
) -> Survey:
    if clash := pair.keys() & layer.keys():
        raise InputError(f"'{min(clash)}' names both a pair measure and a per-layer measure; rename one")
    measures = {**pair, **layer}
    on_subsample = reading(measures, Statistic.GEOMETRY, Statistic.FEATURES)
    if measures == on_subsample | reading(measures, Statistic.BATCH_SUMS):
        task = task.without_means()
    _check(task, measures)
    caveats.unusable_layers(task, measures)
    rows = subsampled.subsample(task.samples, options)
    # An undefined value comes out as NaN, and is then reported with its layer.
    with np.errstate(divide="ignore", invalid="ignore"):
        streamed = stream(task, measures, options, per_sample)
        values = streamed.values
        for name, measure in reading(pair, Statistic.GEOMETRY).items():
            values[name] = subsampled.relational(task, measure, rows, options)
    # Rounding can put a similarity a hair outside its range.
    values |= {name: values[name].clip(-1, 1) for name in pair if name in values}
    for name, measure in reading(pair, Statistic.FEATURES).items():
        values[name] = subsampled.own_pair_measure(task, name, measure, rows, options)
    for name, measure in reading(layer, Statistic.FEATURES).items():
        values[name] = subsampled.own_layer_measure(task, name, measure, rows)

    result = Survey(
        pairs={name: named(task.result(values[name]), name, *task.sources) for name in pair},
        layers={name: named(values[name], name, task.sources[0]) for name in layer},
        per_sample={name: np.concatenate(mean.kept) for name, mean in streamed.rows.items() if per_sample},
        samples={name: len(rows) if name in on_subsample else task.samples for name in measures},
        passes=streamed.passes,
    )
    for name, measure in pair.items():
        caveats.undefined_pairs(task, name, measure, result.pairs[name])
        caveats.few_samples(task, name, measure, result.samples[name], streamed.sums)
    for name, measure in layer.items():
        caveats.undefined_layers(task, name, measure, result.layers[name])
    for name in reading(layer, Statistic.SPECTRUM):
        caveats.capped_spectra(task, name)
    for name, mean in streamed.rows.items():
        caveats.rows_left_out(task, name, mean)
    if streamed.norms:
        caveats.heavy_rows(task, streamed.norms)
    return result


def _check(task: Comparison, measures: Mapping[str, Measure]) -> None:
    widest = max(task.layers, key=lambda layer: layer.width)
    for name, measure in measures.items():
        if task.samples < measure.least_samples:
            raise InputError(f"{name} needs at least {measure.least_samples} samples, got {task.samples}")
        if measure.whitens and task.samples <= widest.width:
            raise InputError(
                f"{name} needs more samples than columns, but {widest.name} has {widest.width} columns for "
                f"{task.samples} samples, so any features would correlate perfectly; use more samples, or cka_debiased"
            )
        if measure.needs_inputs and not task.inputs:
            raise InputError(f"{name} needs the network's inputs; pass inputs=, as [samples, ...] or one cached layer")
    for layer in task.layers:
        if layer.finite and (layer.extent.peak > _LARGEST or 0 < layer.extent.spread < 1 / _LARGEST):
            raise InputError(f"{layer.name} has values beyond 1e±60, whose products float64 cannot hold; rescale it")
