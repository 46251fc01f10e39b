"""Hidden-state variability (Xie et al. 2022, Findings of EMNLP)."""

from typing import Any

import numpy as np

from lamina.errors import InputError
from lamina.measures.caveats import warn
from lamina.measures.sources import Source, spans
from lamina.measures.summary import Array

_CHUNK_VALUES = 2**21


def variability(source: Source, labels: Any) -> Array:
    """ν = tr(Σw Σb⁺) / K for each layer, from two passes over it. `labels` is `[samples]`.

    Σw is the mean of the K classes' covariances, and Σb the covariance of their means. Every class counts alike,
    whatever its size.
    """
    names, classes, counts = np.unique(_checked(labels, source.samples), return_inverse=True, return_counts=True)
    if len(names) < 2 or counts.min() < 2:
        cause = "there is only one class" if len(names) < 2 else f"the class {names[counts.argmin()]} has only one row"
        warn(f"variability is undefined at every layer, since {cause}")
        return np.full(len(source.layers), np.nan)
    layers = zip(source.layers, source.widths, strict=True)
    return np.array([_of_layer(source, layer, width, classes, counts) for layer, width in layers])


def _of_layer(source: Source, layer: int, width: int, classes: Array, counts: Array) -> float:
    pieces = list(spans(source.samples, max(16, _CHUNK_VALUES // width)))
    # Sums are taken about the first row, so that a large mean cancels no digits and a constant layer gives exact zeros.
    first = source.read(layer, slice(0, 1))
    origin, sums, extent = first.astype(np.float64), np.zeros((len(counts), width)), 0.0
    for rows in pieces:
        with np.errstate(invalid="ignore"):
            features = source.read(layer, rows) - origin
            np.add.at(sums, classes[rows], features)
        extent = max(extent, float(np.abs(features).max()))
    if not np.isfinite(sums).all():
        warn(f"variability is undefined for layer {layer}, which has a value that is not finite")
        return np.nan
    means = sums / counts[:, None]
    _, values, directions = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)
    # Σb has rank at most K - 1, and less where the means coincide to within the rounding of the features.
    floor = np.finfo(first.dtype).eps * (extent + np.abs(origin).max()) * np.sqrt(max(means.shape))
    rank = min(len(counts) - 1, int((values > floor).sum()))
    if not rank:
        warn(f"variability is undefined for layer {layer}, where all classes have the same mean")
        return np.nan
    # With Σb = V diag(s² / K) Vᵀ, ν is the mean over classes of the mean of ‖(x - μ_k) V / s‖².
    whitening, total = directions[:rank].T / values[:rank], 0.0
    for rows in pieces:
        spread = (source.read(layer, rows) - origin - means[classes[rows]]) @ whitening
        total += float(np.square(spread).sum(axis=1) @ (1 / counts[classes[rows]]))
    return total / len(counts)


def _checked(labels: Any, samples: int) -> Array:
    values = np.asarray(labels.detach().cpu() if hasattr(labels, "detach") else labels)
    if values.shape != (samples,):
        raise InputError(f"labels must be [{samples}], one for each sample, got shape {list(values.shape)}")
    if values.dtype.kind == "f" and not (np.isfinite(values).all() and (values == values.round()).all()):
        raise InputError("labels must be classes, as whole numbers or names, but some are fractions or missing")
    # Among names, NumPy turns a missing label into the name "nan".
    unnamed = values.dtype.kind == "U" and (values == "nan").any()
    if unnamed or (values.dtype == object and not all(isinstance(value, str) for value in values)):
        raise InputError("labels must be classes, as whole numbers or names, but some are missing or of mixed kinds")
    return values
