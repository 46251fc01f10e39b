"""Hidden-state variability (Xie et al. 2022, Findings of EMNLP), and neural collapse (Papyan, Han and Donoho 2020)."""

import numpy as np

from lamina.measures.classes import ClassedLayer, Classifier, Score, UndefinedError
from lamina.measures.summary import Array


def variability(layer: ClassedLayer) -> float:
    """ν = tr(Σw Σb⁺) / K. Σw is the mean of the classes' covariances, and Σb the covariance of their means.

    Every class counts alike, whatever its size.
    """
    return _within_over_between(layer, np.ones(len(layer.classes)))


def nc1(layer: ClassedLayer) -> float:
    """The same, with Σw and the mean of the means weighted by the classes' sizes."""
    return _within_over_between(layer, layer.classes.counts)


def nc2(layer: ClassedLayer) -> float:
    """‖G / ‖G‖ - S / ‖S‖‖_F, between the Gram matrices of the centred class means and of a regular simplex."""
    means, count = layer.centred_means(), len(layer.classes)
    return float(np.linalg.norm(_unit(means @ means.T) - _unit(np.eye(count) - 1 / count)))


def nc3(layer: ClassedLayer) -> float:
    """‖W / ‖W‖ - M / ‖M‖‖²_F, between the classifier's rows and the class means, both centred over classes.

    A vector added to all rows of W changes no probability, so it must not change the score.
    """
    classifier = _classifier(layer)
    weight = classifier.weight[classifier.outputs]
    if not np.ptp(weight, axis=0).any():
        raise UndefinedError("where the classifier has the same weights for all classes")
    return float(np.square(_unit(weight - weight.mean(axis=0)) - _unit(layer.centred_means())).sum())


def nc4(layer: ClassedLayer) -> float:
    """The share of rows on which the classifier picks the class with the nearest mean."""
    classifier, means, centre = _classifier(layer), layer.centred_means(), layer.means.mean(axis=0)
    bias, half_norms = classifier.bias + classifier.weight @ layer.origin, np.square(means).sum(axis=1) / 2
    agreed = 0
    for features, _ in layer.pieces():
        nearest = ((features - centre) @ means.T - half_norms).argmax(axis=1)
        agreed += int((classifier.outputs[nearest] == (features @ classifier.weight.T + bias).argmax(axis=1)).sum())
    return agreed / layer.source.samples


def noise_share(layer: ClassedLayer) -> float:
    """How much of tr(Σb) the sampling error of the class means accounts for, in expectation."""
    counts = layer.classes.counts
    noise = (1 - 1 / len(counts)) * (layer.spreads() / (counts - 1)).sum()
    return float(noise / np.square(layer.centred_means()).sum())


def _within_over_between(layer: ClassedLayer, weights: Array) -> float:
    _, values, directions = np.linalg.svd(layer.centred_means(weights), full_matrices=False)
    # Σb has rank at most K - 1, and less where the means coincide to within the rounding of the features.
    if not (rank := min(len(weights) - 1, int((values > layer.rounding).sum()))):
        raise UndefinedError("where all classes have the same mean")
    # With Σb = V diag(s² / K) Vᵀ, tr(Σw Σb⁺) / K is the mean over classes of the mean of ‖(x - μ_k) V / s‖².
    return float(np.average(layer.spreads(directions[:rank].T / values[:rank]), weights=weights))


def _classifier(layer: ClassedLayer) -> Classifier:
    if layer.classifier is None:
        raise UndefinedError("which the classifier does not read")
    return layer.classifier


def _unit(matrix: Array) -> Array:
    return np.asarray(matrix / np.linalg.norm(matrix))


VARIABILITY, NC1, NC2, NC3 = Score(variability), Score(nc1), Score(nc2), Score(nc3)
NC4 = Score(nc4, lower_is_better=False)
