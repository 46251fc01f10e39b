"""Where features come from: the protocol that the measures read, and its adapter for arrays and tensors."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from lamina.errors import InputError
from lamina.measures.summary import Array, Summary

Rows: TypeAlias = slice | Array


@dataclass(frozen=True)
class RowIds:
    """Which samples a source holds: unique `ids`, in the source's order, within the data that `split` names."""

    split: str
    ids: Array


@runtime_checkable
class Source(Protocol):
    """The features of the same samples at several layers, readable in pieces."""

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers' numbers, which also name them in warnings."""

    @property
    def widths(self) -> tuple[int, ...]:
        """One width for each of `layers`."""

    @property
    def samples(self) -> int: ...

    @property
    def origin(self) -> Hashable:
        """Equal for two sources only if a layer that both hold has the same rows in both; it is then read once."""

    def read(self, layer: int, rows: Rows) -> Array:
        """`[rows, width]`, in a float type. The caller does not write to it."""

    def row_ids(self) -> RowIds | None:
        """None where rows can be paired by position only."""

    def summary(self, layer: int) -> Summary | None:
        """The layer's summary if it is known without reading the layer."""


@dataclass(frozen=True, eq=False)
class ArraySource:
    """Arrays or tensors in memory, by layer number. Tensors are copied to the host a piece at a time."""

    arrays: dict[int, Any]
    origin: Hashable

    @classmethod
    def of(cls, features: Any, layers: Sequence[int] | None = None) -> "ArraySource":
        """From `[layers, samples, width]`, or a list of `[samples, width]`. Layers count from 1 unless numbered."""
        shape = getattr(features, "shape", None)
        if not (len(shape) == 3 if shape is not None else isinstance(features, list | tuple)):
            got = type(features).__name__ if shape is None else f"shape {tuple(shape)}"
            raise InputError(
                f"features must be [layers, samples, width] or a list of [samples, width], got {got}; "
                "for a single layer x, pass [x]"
            )
        numbers = tuple(range(1, len(features) + 1) if layers is None else layers)
        if not len(features):
            raise InputError("the features hold no layers")
        if len(numbers) != len(features) or len(set(numbers)) != len(numbers):
            raise InputError(f"{len(features)} layers need as many distinct numbers, got {numbers}")
        arrays = {number: _checked(number, array) for number, array in zip(numbers, features, strict=True)}
        if len({len(array) for array in arrays.values()}) > 1:
            counts = ", ".join(f"layer {number} has {len(array)}" for number, array in arrays.items())
            raise InputError(f"all layers must hold the same samples, but {counts}")
        return cls(arrays, object())

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple(self.arrays)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(array.shape[1] for array in self.arrays.values())

    @property
    def samples(self) -> int:
        return len(self.arrays[self.layers[0]])

    def select(self, layers: Iterable[int]) -> "ArraySource":
        """A view on some layers, in the order given."""
        return ArraySource({layer: self.arrays[layer] for layer in chosen_layers(layers, self.layers)}, self.origin)

    def read(self, layer: int, rows: Rows) -> Array:
        array = self.arrays[layer]
        # `take` is quicker than indexing, but would first copy the whole of an array that is not contiguous.
        gathers = isinstance(array, np.ndarray) and array.flags.c_contiguous and not isinstance(rows, slice)
        piece = array.take(rows, axis=0) if gathers and np.asarray(rows).dtype.kind == "i" else array[rows]
        if not isinstance(piece, np.ndarray):
            piece = piece.detach().cpu()
            # NumPy has no bfloat16 or float8.
            piece = (piece.float() if piece.element_size() < 4 else piece).numpy()
        narrow = piece.dtype.kind == "f" and piece.dtype.itemsize <= 4
        return np.asarray(piece, dtype=np.float32 if narrow else np.float64)

    def row_ids(self) -> None:
        return None

    def summary(self, layer: int) -> None:
        return None


def as_source(features: Any) -> Source:
    """A source as it is; arrays, tensors and lists of them through `ArraySource`."""
    return features if isinstance(features, Source) else ArraySource.of(features)


def chosen_layers(wanted: Iterable[int], held: Sequence[int]) -> tuple[int, ...]:
    """`wanted`, once it is known to name each of some held layers once."""
    layers = tuple(wanted)
    if not layers or len(set(layers)) != len(layers):
        raise InputError(f"choose at least one layer, and each only once; got {list(layers)}")
    if missing := [layer for layer in layers if layer not in held]:
        raise InputError(f"there is no layer {missing[0]}; the layers are {', '.join(map(str, held))}")
    return tuple(int(layer) for layer in layers)


def spans(samples: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` rows that cover `samples`."""
    return (slice(start, min(start + size, samples)) for start in range(0, samples, size))


def _checked(layer: int, array: Any) -> Any:
    if hasattr(array, "detach"):
        real = not array.is_complex()
        if real and array.is_cpu and array.element_size() >= 4:
            array = array.numpy(force=True)  # The same memory.
    else:
        if np.ma.is_masked(array):
            raise InputError(f"layer {layer} has masked values; drop those rows or fill them")
        try:
            array = np.asarray(array)
        except ValueError as error:
            raise InputError(f"layer {layer} is not a [samples, width] array: {error}") from error
        real = array.dtype.kind in "fiub"
    if not real:
        raise InputError(f"layer {layer} must hold real numbers, got {array.dtype}")
    if array.ndim != 2 or not array.shape[1]:
        raise InputError(f"layer {layer} must be [samples, width], got shape {tuple(array.shape)}")
    return array
