"""How many directions a layer uses, from the eigenvalues λ of its Gram matrix. Entropies are in nats."""

import numpy as np

from lamina.measures.kinds import Statistic, reads
from lamina.measures.statistics.covariances import Spectrum
from lamina.measures.summary import Array


@reads(Statistic.SPECTRUM)
def matrix_entropy(spectrum: Spectrum) -> float:
    """The entropy of λ / Σλ (Skean et al., 2025), on centred features."""
    return _entropy(spectrum.centred)


@reads(Statistic.SPECTRUM)
def matrix_entropy_raw(spectrum: Spectrum) -> float:
    """The same on the features as they are, where a large mean counts as one strong direction."""
    return _entropy(spectrum.raw)


@reads(Statistic.SPECTRUM)
def effective_rank(spectrum: Spectrum) -> float:
    """exp of the entropy of σ / Σσ, for the singular values σ = √λ of the centred features (Roy and Vetterli, 2007)."""
    return float(np.exp(_entropy(np.sqrt(spectrum.centred))))


def _entropy(weights: Array) -> float:
    shares = weights / weights.sum()
    return float(shares @ np.log(1 / shares))
