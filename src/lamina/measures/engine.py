"""Compute several measures between all pairs of layers, from shared passes over the features."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.errors import InputError
from lamina.measures.caveats import warn
from lamina.measures.layers import comparison
from lamina.measures.sources import as_source, spans
from lamina.measures.summary import Array
from lamina.registry import MEASURES


def compare(a: Any, b: Any = None, measures: Sequence[str] = ("cosine", "cka")) -> dict[str, Array]:
    """Each measure as `[layers of a, layers of b]`; `b` defaults to `a`."""
    formulas = {name: MEASURES.load(name) for name in measures}
    task = comparison(as_source(a), None if b is None else as_source(b))
    layers, n = task.layers, task.samples
    if "cka_debiased" in measures and n < 4:
        raise InputError(f"cka_debiased needs at least 4 samples, got {n}")
    usable = [i for i, layer in enumerate(layers) if layer.summary.finite and layer.summary.spread]
    for i in sorted(set(range(len(layers))) - set(usable)):
        warn(f"{layers[i].name} is constant or not finite, so its similarities are undefined (NaN)")
    pairs = {(min(i, j), max(i, j)) for i in task.left for j in task.right if i in usable and j in usable}
    blocks: dict[tuple[int, int], Any] = dict.fromkeys(pairs | {(i, i) for i in usable}, 0.0)
    cosines, squares, diagonal = np.full((3, len(layers), len(layers)), np.nan)
    for i, j in blocks:
        cosines[i, j] = diagonal[i, j] = 0
    if "cosine" in measures and any(layers[i].width != layers[j].width for i, j in pairs):
        warn("cosine is undefined (NaN) between layers of unequal width")
    for rows in spans(n, 2048):
        x = {i: layers[i].read(rows) - layers[i].summary.mean for i in usable}
        norms = {i: np.vecdot(x[i], x[i]) for i in usable}
        for i, j in blocks:
            blocks[i, j] += x[i].T @ x[j]
            diagonal[i, j] += norms[i] @ norms[j]
            equal = layers[i].width == layers[j].width
            cosines[i, j] += (np.vecdot(x[i], x[j]) / np.sqrt(norms[i] * norms[j])).sum() if equal else np.nan
    traces = np.full(len(layers), np.nan)
    for (i, j), block in blocks.items():
        squares[i, j] = squares[j, i] = np.vdot(block, block)
        cosines[j, i], diagonal[j, i] = cosines[i, j], diagonal[i, j]
        if i == j:
            traces[i] = np.trace(block)
    sums = {"n": n, "cosines": cosines, "squares": squares, "diagonal": diagonal, "traces": traces}
    return {name: formula(sums)[np.ix_(task.left, task.right)] for name, formula in formulas.items()}


def cosine(sums: dict[str, Any]) -> Any:
    return sums["cosines"] / sums["n"]


def cka(sums: dict[str, Any]) -> Any:
    return _normalised(sums["squares"])


def cka_debiased(sums: dict[str, Any]) -> Any:
    n, traces = sums["n"], sums["traces"]
    return _normalised(sums["squares"] - n / (n - 2) * sums["diagonal"] + np.outer(traces, traces) / (n - 1) / (n - 2))


def _normalised(hsic: Array) -> Any:
    return hsic / np.sqrt(np.outer(hsic.diagonal(), hsic.diagonal()))
