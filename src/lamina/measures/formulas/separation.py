"""The two scores that Xie et al. (2022) set beside variability: numerical rank, and CCA with the labels."""

from dataclasses import dataclass

import numpy as np

from lamina.measures.classes import ClassedLayer, Score, UndefinedError, class_sums
from lamina.measures.probe import FOLDS
from lamina.measures.summary import Array

RIDGES = 10.0 ** np.arange(-4, 3)
"""What CCA may add to the features' covariance, as multiples of its mean eigenvalue."""


def rank(layer: ClassedLayer) -> float:
    """The mean over classes of ‖H_k‖²_* / ‖H_k‖²_F, where H_k is the class's rows, uncentred."""
    layer.centred_means()  # Or a constant layer, with its rank of 1, would be the best.
    ratios = []
    for name, rows in zip(layer.classes.names, layer.classes.members(), strict=True):
        pieces = (features + layer.origin for features, _ in layer.pieces(rows))
        if len(rows) < layer.width:
            features = np.concatenate(list(pieces))
            gram = features @ features.T
        else:
            gram = sum((features.T @ features for features in pieces), np.zeros((layer.width, layer.width)))
        if not gram.any():
            raise UndefinedError(f"where all features of the class {name} are 0")
        squares = np.linalg.eigvalsh(gram)
        ratios.append(np.sqrt(squares[squares > _noise(squares)]).sum() ** 2 / np.trace(gram))
    return float(np.mean(ratios))


def cca(layer: ClassedLayer) -> float:
    """The mean canonical correlation between features and one-hot labels, on rows left out of the fit.

    Each fold is scored at the ridge that does best on the other folds.
    """
    fold_of_row = layer.classes.folds(FOLDS)
    folds = [_Moments.of(layer, np.flatnonzero(fold_of_row == fold)) for fold in range(FOLDS)]
    whole = sum(folds[1:], folds[0])
    if any(np.count_nonzero(part.counts) < 2 for fold in folds for part in (fold, whole - fold)):
        raise UndefinedError(f"where one of {FOLDS} folds has fewer than two classes")
    held_out = np.array([_correlations(whole - fold, fold) for fold in folds])
    chosen = (held_out.sum(axis=0) - held_out).argmax(axis=1)
    return float(held_out[np.arange(FOLDS), chosen].mean())


@dataclass(frozen=True)
class _Moments:
    """Of some rows: `[K]` counts, `[K, width]` sums by class, and the `[width, width]` sum of x xᵀ."""

    counts: Array
    sums: Array
    products: Array

    @classmethod
    def of(cls, layer: ClassedLayer, rows: Array) -> "_Moments":
        count = len(layer.classes)
        sums, products = np.zeros((count, layer.width)), np.zeros((layer.width, layer.width))
        for features, classes in layer.pieces(rows):
            sums += class_sums(features, classes, count)
            products += features.T @ features
        return cls(np.bincount(layer.classes.of_row[rows], minlength=count), sums, products)

    def __add__(self, other: "_Moments") -> "_Moments":
        return _Moments(self.counts + other.counts, self.sums + other.sums, self.products + other.products)

    def __sub__(self, other: "_Moments") -> "_Moments":
        return _Moments(self.counts - other.counts, self.sums - other.sums, self.products - other.products)

    def covariances(self) -> tuple[Array, Array, Array]:
        """The classes' shares, the covariance of the features, and that of the one-hot labels with the features."""
        rows = self.counts.sum()
        shares, mean = self.counts / rows, self.sums.sum(axis=0) / rows
        return shares, self.products / rows - np.outer(mean, mean), self.sums / rows - np.outer(shares, mean)


def _correlations(fit: _Moments, held: _Moments) -> Array:
    """`[ridges]`: the mean, over the canonical pairs of `fit`, of their correlation on `held`."""
    (shares, xx, yx), (held_shares, held_xx, held_yx) = fit.covariances(), held.covariances()
    variances, axes = np.linalg.eigh(xx)
    if variances[-1] <= _noise(np.diag(fit.products) / fit.counts.sum()):
        raise UndefinedError("which is constant on the rows that a fold is fitted on")
    # The covariance of one-hot labels is diag(p) - p pᵀ, which diag(p)^-½ whitens on all that is centred.
    label_scale = np.divide(1, np.sqrt(shares), out=np.zeros(len(shares)), where=shares > 0)[:, None]
    cross, means = label_scale * yx @ axes, []
    for ridge in RIDGES:
        scale = 1 / np.sqrt(variances + ridge * variances.mean())
        left, values, right = np.linalg.svd(cross * scale, full_matrices=False)
        pairs = min(np.count_nonzero(shares) - 1, int((values**2 > _noise(values**2)).sum()))
        b, a = label_scale * left[:, :pairs], axes @ (right[:pairs] * scale).T
        spread = ((held_xx @ a) * a).sum(axis=0) * (held_shares @ b**2 - (held_shares @ b) ** 2)
        if not pairs or not (spread > 0).all():
            raise UndefinedError("where a fold's rows do not vary with their classes")
        means.append(np.mean(((held_yx @ a) * b).sum(axis=0) / np.sqrt(spread)))
    return np.array(means)


def _noise(eigenvalues: Array) -> float:
    """Eigenvalues of a Gram matrix up to this are rounding, which a square root would blow up."""
    return float(eigenvalues.max() * np.finfo(np.float64).eps * np.sqrt(len(eigenvalues)))


RANK, CCA = Score(rank), Score(cca, lower_is_better=False)
