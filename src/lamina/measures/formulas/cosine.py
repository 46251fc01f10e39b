"""Sample-wise cosine (Jiang, Zhou and Zhu, 2025)."""

import numpy as np

from lamina.measures.kinds import Statistic, reads
from lamina.measures.statistics.rows import RowProducts
from lamina.measures.summary import Array


@reads(Statistic.ROW_PRODUCTS)
def cosine(rows: RowProducts) -> Array:
    """cos(xᵢ - x̄, yᵢ - ȳ) for each row i and every two layers: `[rows, layers, layers]`."""
    return _cosines(rows.products(centred=True))


@reads(Statistic.ROW_PRODUCTS, centred=False, undefined_when="all rows are zero")
def cosine_raw(rows: RowProducts) -> Array:
    """cos(xᵢ, yᵢ) for each row i and every two layers: `[rows, layers, layers]`."""
    return _cosines(rows.products(centred=False))


def _cosines(products: Array) -> Array:
    norms = np.sqrt(products.diagonal(axis1=1, axis2=2))
    return np.asarray(products / (norms[:, :, None] * norms[:, None, :]))
