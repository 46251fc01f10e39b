"""Run the measures that need all pairs of samples, and users' own, on a seeded subsample."""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import numpy as np

from lamina.errors import InputError
from lamina.measures.kinds import Measure
from lamina.measures.layers import Layer
from lamina.measures.options import Options
from lamina.measures.pairing import Comparison, Pair
from lamina.measures.plan import too_small
from lamina.measures.statistics.geometry import Geometry
from lamina.measures.summary import Array
from lamina.progress import counted

# Matrices of samples squared that are in use while one layer is described.
_WORKSPACE_MATRICES = 12


def subsample(samples: int, options: Options) -> Array:
    """The rows to use, ascending."""
    if options.subsample is None or samples <= options.subsample:
        return np.arange(samples)
    return np.sort(np.random.default_rng(options.seed).choice(samples, options.subsample, replace=False))


def relational(task: Comparison, measure: Measure, rows: Array, options: Options) -> Array:
    """`[layers, layers]`: the cosines between the arrays by which the formula describes each layer."""

    @cache
    def inputs(layer: Layer) -> Geometry:
        if not layer.varies:
            raise InputError("the inputs are constant or not finite, so nothing can be regressed on them")
        return Geometry.of(layer.read(rows))

    def describe(place: int) -> Array:
        confounder = inputs(task.inputs[place]) if measure.needs_inputs else None
        geometry = Geometry.of(task.layers[place].read(rows), confounder)
        description: Array = measure.formula(geometry, options).reshape(-1)
        # A layer that varies may still be constant within the subsample.
        return description / (np.linalg.norm(description) if geometry.gram.any() else np.nan)

    matrix = 8 * len(rows) ** 2
    widest = max(layer.width for layer in (*task.layers, *task.inputs))
    held = (options.memory - _WORKSPACE_MATRICES * matrix - 16 * len(rows) * widest) // matrix
    values = _each_pair(task, task.pairs(), describe, np.dot, _at_least_one(held, rows, options))
    return np.asarray(np.fmax(values, values.T))


def own_pair_measure(task: Comparison, name: str, measure: Measure, rows: Array, options: Options) -> Array:
    """`[layers, layers]` from a user's function of two arrays, which need not be symmetric."""
    pairs = {(i, j) for i in task.left for j in task.right if task.layers[i].finite and task.layers[j].finite}
    held = options.memory // (8 * len(rows) * max(layer.width for layer in task.layers)) - 4
    return _each_pair(
        task,
        pairs,
        lambda place: task.layers[place].read(rows),
        lambda x, y: _called(name, measure, x, y),
        _at_least_one(held, rows, options),
    )


def own_layer_measure(task: Comparison, name: str, measure: Measure, rows: Array) -> Array:
    """`[layers of a]` from a user's function of one array."""
    return np.array([_called(name, measure, layer.read(rows)) if layer.finite else np.nan for layer in task.own])


def _each_pair(
    task: Comparison,
    pairs: Collection[Pair],
    load: Callable[[int], Array],
    combine: Callable[[Array, Array], Any],
    held: int,
) -> Array:
    """Hold at most `held` first members at a time, and load each second member once for all of them."""
    values = np.full((len(task.layers), len(task.layers)), np.nan)
    firsts, wanted = sorted({i for i, _ in pairs}), set(pairs)
    for start in range(0, len(firsts), held):
        loaded: dict[int, Array] = {}  # Frees the last lot before the next is loaded.
        loaded.update((i, load(i)) for i in firsts[start : start + held])
        for j in counted(sorted({j for i, j in pairs if i in loaded}), "measures on a subsample"):
            second = loaded[j] if j in loaded else load(j)
            for i in loaded:
                if (i, j) in wanted:
                    values[i, j] = combine(loaded[i], second)
    return values


def _called(name: str, measure: Measure, *features: Array) -> float:
    # Copies, so that a function that centres in place cannot change what the next pair is given.
    value = measure.formula(*(array.astype(np.float64) for array in features))
    if np.ndim(value) or isinstance(value, str | complex | None):
        raise InputError(f"measure '{name}' must return one real number, got {type(value).__name__} {np.shape(value)}")
    return float(value)


def _at_least_one(held: int, rows: Array, options: Options) -> int:
    if held < 1:
        raise too_small(options.memory, f"a subsample of {len(rows)} rows (or lower subsample)")
    return held
