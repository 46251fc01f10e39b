"""Data sets that need no download."""

import numpy as np

from lamina.data.cuts import stratified_order
from lamina.data.source import SourceRows


def digits(part: str) -> SourceRows:
    """scikit-learn's 1,797 handwritten digits of 8 × 8 pixels (Alpaydin and Kaynak 1998), with 360 as the test part."""
    from sklearn.datasets import load_digits

    data = load_digits()
    order = stratified_order(data.target)
    rows = np.sort(order[:360] if part == "test" else order[360:])
    pixels = np.round(data.images[rows, :, :, None] * 255 / 16).astype(np.uint8)
    return SourceRows(
        count=len(rows),
        values={"label": [str(label) for label in data.target[rows]]},
        classes=[str(name) for name in data.target_names],
        media=lambda chosen: iter(pixels[chosen]),
        place=lambda row: f"digits, row {rows[row] + 1}",
    )
