"""Measures from the singular values of XᵀY, `cross`, which is `[width of x, width of y]` on centred features."""

import numpy as np

from lamina.measures.kinds import Statistic, reads
from lamina.measures.options import Options
from lamina.measures.statistics.covariances import Covariance
from lamina.measures.summary import Array


@reads(Statistic.COVARIANCES, whitens=True)
def cca(x: Covariance, y: Covariance, cross: Array, options: Options) -> float:
    """The mean canonical correlation. There are as many as the lower of the two layers' ranks."""
    return float(np.linalg.svdvals(x.whitening.T @ cross @ y.whitening).mean())


@reads(Statistic.COVARIANCES, whitens=True)
def svcca(x: Covariance, y: Covariance, cross: Array, options: Options) -> float:
    """The mean canonical correlation between the layers' leading principal components (Raghu et al., 2017)."""
    share = options.variance_kept
    return float(np.linalg.svdvals(x.principal_whitening(share).T @ cross @ y.principal_whitening(share)).mean())


@reads(Statistic.COVARIANCES, whitens=True)
def pwcca(x: Covariance, y: Covariance, cross: Array, options: Options) -> float:
    """Σ αᵢρᵢ / Σ αᵢ, with αᵢ = Σⱼ |⟨hᵢ, xⱼ⟩| for canonical variate hᵢ and column xⱼ (Morcos et al., 2018).

    That depends on which layer gives the weights, so this is the mean of both ways.
    """
    left, correlations, right = np.linalg.svd(x.whitening.T @ cross @ y.whitening, full_matrices=False)

    def weighted(layer: Covariance, directions: Array) -> float:
        weights = np.abs(layer.scatter @ (layer.whitening @ directions)).sum(axis=0)
        return float(np.average(correlations, weights=weights))

    return (weighted(x, left) + weighted(y, right.T)) / 2


@reads(Statistic.COVARIANCES)
def procrustes(x: Covariance, y: Covariance, cross: Array, options: Options) -> float:
    """‖XᵀY‖_* / (‖X‖_F ‖Y‖_F): the cosine between X and the rotation of Y that fits it best."""
    return float(np.linalg.svdvals(cross).sum() / np.sqrt(x.scatter.trace()) / np.sqrt(y.scatter.trace()))
