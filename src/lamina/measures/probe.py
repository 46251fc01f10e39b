"""A linear probe on each layer: ridge regression on standardised features, scored on rows that it never saw.

Classes are fitted as one-hot targets. The penalty is chosen by leave-one-out error among the rows of the fit.
"""

from collections.abc import Callable

import numpy as np

from lamina.measures.caveats import warn
from lamina.measures.sources import Source, spans
from lamina.measures.summary import Array

FOLDS = 5
_PENALTIES = 10.0 ** np.arange(-4, 1.5, 0.5)
"""For each row, against features of unit variance."""
_CHUNK_ROWS = 4096


def probe(fit: Source, fit_labels: Array, test: Source, test_labels: Array) -> Array:
    """`[layers]`: accuracy for whole-numbered labels, and Pearson's correlation for real ones."""
    if not _can_be_fitted(fit_labels):
        return np.full(len(test.layers), np.nan)
    scores = []
    for layer in test.layers:
        predict = _fitted(fit.read(layer, slice(None)), fit_labels)
        predictions = [predict(test.read(layer, rows)) for rows in spans(test.samples, _CHUNK_ROWS)]
        scores.append(_score(np.concatenate(predictions), test_labels))
    return np.array(scores)


def cross_validated_probe(source: Source, labels: Array, folds: Array) -> Array:
    """Likewise, with each fold's rows predicted from the others. `folds` is `[samples]` of whole numbers."""
    held_out = [folds == fold for fold in np.unique(folds)]
    if not all(_can_be_fitted(labels[~held]) for held in held_out):
        return np.full(len(source.layers), np.nan)
    scores = []
    for layer in source.layers:
        features, predictions = source.read(layer, slice(None)), np.empty_like(labels)
        for held in held_out:
            predictions[held] = _fitted(features[~held], labels[~held])(features[held])
        scores.append(_score(predictions, labels))
    return np.array(scores)


def pearson(x: Array, y: Array) -> float:
    """NaN if either is constant."""
    return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else np.nan


def _fitted(features: Array, labels: Array) -> Callable[[Array], Array]:
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    ridge = make_pipeline(StandardScaler(), RidgeCV(len(labels) * _PENALTIES))
    if labels.dtype.kind == "f":
        ridge.fit(features.astype(np.float64), labels)
        return lambda rows: np.asarray(ridge.predict(rows.astype(np.float64)))
    classes = np.unique(labels)
    ridge.fit(features.astype(np.float64), (labels[:, None] == classes).astype(np.float64))
    return lambda rows: np.asarray(classes[ridge.predict(rows.astype(np.float64)).argmax(axis=1)])


def _can_be_fitted(labels: Array) -> bool:
    if not (usable := len(labels) > 2 and len(np.unique(labels)) > 1):
        warn("the probe is undefined at every layer, since it needs at least three rows and two labels to be fitted on")
    return usable


def _score(predictions: Array, labels: Array) -> float:
    return pearson(predictions, labels) if labels.dtype.kind == "f" else float(np.mean(predictions == labels))
