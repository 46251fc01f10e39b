"""Linear centred kernel alignment (Kornblith et al., 2019): HSIC(K, L) / √(HSIC(K, K) HSIC(L, L))."""

from collections.abc import Iterable

import numpy as np

from lamina.measures.kinds import Statistic, reads
from lamina.measures.statistics.grams import GramSums
from lamina.measures.summary import Array

# A float64 difference under this share of its terms has fewer than five digits left.
_NOISE = 1e-10
_NO_STRUCTURE = "a layer's unbiased HSIC with itself is 0, as when all rows but one are the same"


@reads(Statistic.GRAM_SUMS, biased=True)
def cka(sums: GramSums) -> Array:
    """‖XᵀY‖²_F / (‖XᵀX‖_F ‖YᵀY‖_F) on centred features: `[layers, layers]`."""
    return _alignment(sums.hsic())


@reads(Statistic.GRAM_SUMS, least_samples=4, undefined_when=_NO_STRUCTURE)
def cka_debiased(sums: GramSums) -> Array:
    """CKA with the unbiased HSIC: `[layers, layers]`. Unrelated layers score about 0, and may score below it."""
    return _alignment(_unbiased_hsic([sums]))


@reads(Statistic.BATCH_SUMS, least_samples=4, undefined_when=_NO_STRUCTURE)
def cka_minibatch(batches: Iterable[GramSums]) -> Array:
    """CKA with each HSIC the mean of the batches' unbiased ones (Nguyen et al., 2021): `[layers, layers]`."""
    return _alignment(_unbiased_hsic(batches))


def _unbiased_hsic(batches: Iterable[GramSums]) -> Array:
    """The sum of the batches' estimates, but NaN for a layer of which only rounding noise is left."""
    hsic, terms = np.zeros(1), np.zeros(1)
    for sums in batches:
        hsic, terms = hsic + sums.unbiased_hsic(), terms + sums.unbiased_terms()
    noise = hsic.diagonal() <= _NOISE * terms
    return np.where(noise[:, None] | noise, np.nan, hsic)


def _alignment(hsic: Array) -> Array:
    norms = np.sqrt(hsic.diagonal())
    return np.asarray(hsic / np.outer(norms, norms))
