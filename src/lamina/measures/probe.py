"""A linear probe on each layer: ridge regression on standardised features, scored on rows that it never saw.

Classes are fitted as one-hot targets. The penalty is chosen by leave-one-out error among the rows of the fit. This is
scikit-learn's `RidgeCV`, which holds all rows at once and takes several times as long.
"""

from collections.abc import Callable, Iterator

import numpy as np

from lamina.measures.caveats import warn
from lamina.measures.sources import Source, spans
from lamina.measures.summary import Array
from lamina.progress import counted

FOLDS = 5
_PENALTIES = 10.0 ** np.arange(-4, 1.5, 0.5)
"""They are multiplied by the number of rows, and apply to features of unit variance."""
_CHUNK_ROWS = 2048


def probe(fit: Source, labels: Array, test: Source) -> Array:
    """The predictions for `test`, `[layers, samples]`. They are NaN if no probe can be fitted."""
    if not _can_be_fitted(labels):
        return np.full((len(test.layers), test.samples), np.nan)
    fitted = (_fitted(fit, layer, np.arange(fit.samples), labels) for layer in counted(test.layers, "probes"))
    return np.array([predict(test, np.arange(test.samples)) for predict in fitted])


def cross_validated_probe(source: Source, labels: Array, folds: Array) -> Array:
    """As `probe`, with each fold's rows predicted from the others. `folds` is `[samples]` of whole numbers."""
    held_out = [folds == fold for fold in np.unique(folds)]
    if not all(_can_be_fitted(labels[~held]) for held in held_out):
        return np.full((len(source.layers), len(labels)), np.nan)
    found = np.empty((len(source.layers), len(labels)), labels.dtype)
    for layer, predictions in zip(counted(source.layers, "probes"), found, strict=True):
        for held in held_out:
            predict = _fitted(source, layer, np.flatnonzero(~held), labels[~held])
            predictions[held] = predict(source, np.flatnonzero(held))
    return found


def probe_scores(predictions: Array, labels: Array) -> Array:
    """`[layers]`: accuracy for whole-numbered labels, and Pearson's correlation for real ones."""
    if np.isnan(predictions).any():
        return np.full(len(predictions), np.nan)
    return np.array(
        [pearson(own, labels) if labels.dtype.kind == "f" else np.mean(own == labels) for own in predictions]
    )


def pearson(x: Array, y: Array) -> float:
    """NaN if either is constant."""
    return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else np.nan


def _fitted(source: Source, layer: int, rows: Array, labels: Array) -> Callable[[Source, Array], Array]:
    """A function that predicts the labels of some rows of a source. `labels` are those of `rows`."""
    classes, counts = (None, None) if labels.dtype.kind == "f" else np.unique(labels, return_counts=True)
    intercept = np.array([labels.mean(dtype=np.float64)]) if counts is None else counts / len(rows)
    mean, scale = _standardisation(source, layer, rows)

    def pieces() -> Iterator[tuple[Array, Array]]:
        for span in spans(len(rows), _CHUNK_ROWS):
            targets = labels[span, None] if classes is None else labels[span, None] == classes
            yield (source.read(layer, rows[span]) - mean) / scale, targets - intercept

    weights = _ridge(pieces, len(rows), len(mean))

    def predict(other: Source, wanted: Array) -> Array:
        parts = (other.read(layer, wanted[span]) for span in spans(len(wanted), _CHUNK_ROWS))
        outputs = ((features - mean) / scale @ weights + intercept for features in parts)
        return np.concatenate([part[:, 0] if classes is None else classes[part.argmax(axis=1)] for part in outputs])

    return predict


def _standardisation(source: Source, layer: int, rows: Array) -> tuple[Array, Array]:
    """Each column's mean and deviation. Sums are about the first row, so a constant column has exactly none."""
    origin = source.read(layer, rows[:1])[0].astype(np.float64)
    moments = np.zeros((2, len(origin)))
    for span in spans(len(rows), _CHUNK_ROWS):
        features = source.read(layer, rows[span]) - origin
        moments += [features.sum(axis=0), np.einsum("ij,ij->j", features, features)]
    mean, square = moments / len(rows)
    return origin + mean, np.sqrt(np.where(square > mean**2, square - mean**2, 1))


def _ridge(pieces: Callable[[], Iterator[tuple[Array, Array]]], rows: int, width: int) -> Array:
    """`[width, targets]`, from two passes over centred features X and targets Y. All penalties share XᵀX = V Λ Vᵀ."""
    if rows < width:
        x, y = map(np.concatenate, zip(*pieces(), strict=True))
        _, singular, across = np.linalg.svd(x, full_matrices=False)
        values, axes, xy = singular**2, across.T, x.T @ y
    else:
        xx, xy = np.zeros((width, width)), np.zeros((width, 1))
        for x, y in pieces():
            xx += x.T @ x
            xy = xy + x.T @ y
        values, axes = np.linalg.eigh(xx)
    shrinkages, projected = 1 / (values[:, None] + rows * _PENALTIES), axes.T @ xy
    errors = np.zeros(len(_PENALTIES))
    for x, y in pieces():
        z = x @ axes
        # A row's error when it is left out is its residual over 1 - its leverage, of which the intercept has 1 / n.
        kept = 1 - 1 / rows - np.square(z) @ shrinkages
        for place, shrinkage in enumerate(shrinkages.T):
            errors[place] += np.square((y - z @ (shrinkage[:, None] * projected)) / kept[:, [place]]).sum()
    return np.asarray(axes @ (shrinkages[:, [errors.argmin()]] * projected))


def _can_be_fitted(labels: Array) -> bool:
    if not (usable := len(labels) > 2 and len(np.unique(labels)) > 1):
        warn("the probe is undefined at every layer, since it needs at least three rows and two labels to be fitted on")
    return usable
