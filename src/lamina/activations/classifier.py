"""`classifier.safetensors`: the linear map from a cache's features to the logits, beside a cache of what it reads.

The last layer's `weight_N` and `bias_N` serve every layer that has none of its own.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from lamina.measures.summary import Array

FILE_NAME = "classifier.safetensors"

Linear = tuple[Array, Array]


def write_classifiers(folder: Path, by_layer: Mapping[int, Linear]) -> None:
    last = max(by_layer)
    arrays = {
        f"{name}_{layer}": values
        for layer, linear in by_layer.items()
        if layer == last or not all(map(np.array_equal, linear, by_layer[last]))
        for name, values in zip(("weight", "bias"), linear, strict=True)
    }
    save_file(arrays, folder / FILE_NAME, metadata={"lamina.version": "1"})


def read_classifiers(folder: Path, layers: Iterable[int]) -> dict[int, Linear] | None:
    """None for a model with no trained classifier."""
    if not (folder / FILE_NAME).exists():
        return None
    arrays = load_file(folder / FILE_NAME)
    last = max(int(name.partition("_")[2]) for name in arrays)
    stored = {layer: layer if f"weight_{layer}" in arrays else last for layer in layers}
    return {layer: (arrays[f"weight_{own}"], arrays[f"bias_{own}"]) for layer, own in stored.items()}
