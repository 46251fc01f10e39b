"""The tasks' metrics, from cached scores. Each task's function takes what `Traits.measure` does, and needs no torch."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.measures.probe import pearson

Scores = Mapping[str, NDArray[Any]]
"""What a task's `score` gave, for all layers and samples: each `[layers, samples, ...]`."""
Metrics = dict[str, NDArray[np.float64]]
"""Each `[layers]`."""

RANKING_SCALE = 20.0
"""That of the cosines in the loss of text similarity, as in sentence-transformers."""
_QUERIES_AT_ONCE = 1024


def mean_loss(scores: Scores) -> Metrics:
    return {"loss": scores["loss"].mean(axis=1, dtype=np.float64)}


def of_predictions(scores: Scores, labels: NDArray[Any], classes: int, asked: Sequence[str], positive: int) -> Metrics:
    """Two classes get every further metric unasked."""
    formulas: dict[str, Callable[..., float]] = {"f1": functools.partial(f1, positive=positive), "matthews": matthews}
    further = {
        name: np.array([formulas[name](predictions, labels, classes) for predictions in scores["prediction"]])
        for name in (formulas if classes == 2 else asked)
    }
    return {"accuracy": (scores["prediction"] == labels).mean(axis=1)} | mean_loss(scores) | further


def of_estimates(scores: Scores, labels: NDArray[Any], *_: object) -> Metrics:
    from scipy.stats import rankdata

    return {
        "pearson": np.array([pearson(estimates, labels) for estimates in scores["estimate"]]),
        "spearman": np.array([pearson(rankdata(estimates), rankdata(labels)) for estimates in scores["estimate"]]),
    } | mean_loss(scores)


def of_cosines(scores: Scores, labels: NDArray[Any], *_: object) -> Metrics:
    """The loss ranks each pair against all others, so it depends on how many there are."""
    from scipy.special import logsumexp
    from scipy.stats import rankdata

    order = np.argsort(labels)
    scaled, lower = RANKING_SCALE * scores["cosine"][:, order].astype(np.float64), rankdata(labels[order], "min") - 1
    sums = np.logaddexp.accumulate(np.pad(scaled, ((0, 0), (1, 0)), constant_values=-np.inf), axis=1)
    return {
        "spearman": np.array([pearson(rankdata(cosines), rankdata(labels)) for cosines in scores["cosine"]]),
        "loss": np.logaddexp(0, logsumexp(sums[:, lower.astype(np.int64)] - scaled, axis=1)),
    }


def of_retrieval(scores: Scores, labels: NDArray[Any], *_: object) -> Metrics:
    """Each row looks for its partner among all rows, so the figures depend on how many there are."""
    from scipy.special import logsumexp

    found, losses = np.zeros((2, len(scores["query"])))
    for layer, queries in enumerate(scores["query"]):
        for start in range(0, len(labels), _QUERIES_AT_ONCE):
            part = slice(start, start + _QUERIES_AT_ONCE)
            logits = queries[part] @ scores["partner"][-1].T
            right = np.where(labels[part, None] == labels, logits, -np.inf)
            found[layer] += (labels[logits.argmax(axis=1)] == labels[part]).sum()
            losses[layer] += (logsumexp(logits, axis=1) - logsumexp(right, axis=1)).sum(dtype=np.float64)
    return {"retrieval": found / len(labels), "loss": losses / len(labels)}


def f1(predictions: NDArray[Any], labels: NDArray[Any], classes: int, positive: int = 1) -> float:
    """Of two classes, that of `positive`, as in GLUE. Of more, the mean over those that occur or are predicted."""
    right, predicted, actual = _counts(predictions, labels, classes)
    chosen = np.array([positive]) if classes == 2 else np.arange(classes)
    chosen = chosen[(predicted + actual)[chosen] > 0]
    return float(np.mean(2 * right[chosen] / (predicted + actual)[chosen])) if len(chosen) else np.nan


def matthews(predictions: NDArray[Any], labels: NDArray[Any], classes: int) -> float:
    """Matthews' correlation, for any number of classes. As in GLUE, always predicting one class scores 0."""
    right, predicted, actual = _counts(predictions, labels, classes)
    total = float(len(labels))
    if actual.max() == total:
        return np.nan
    spread = np.sqrt((total**2 - predicted @ predicted) * (total**2 - actual @ actual))
    return float((right.sum() * total - predicted @ actual) / spread) if spread else 0.0


def _counts(predictions: NDArray[Any], labels: NDArray[Any], classes: int) -> list[NDArray[np.float64]]:
    """By class: the right predictions, all predictions, and the labels. A head may have more classes than the data."""
    length = max(classes, int(predictions.max()) + 1)
    parts = labels[predictions == labels], predictions, labels
    return [np.bincount(part, minlength=length).astype(np.float64) for part in parts]
