"""Where features come from: the protocol that the measures read, and its adapter for arrays and tensors."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from lamina.errors import InputError, suggest
from lamina.measures.features import Named, pooling_named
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
    names: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, features: Any, layers: Sequence[int] | None = None, pooling: str = "mean") -> "ArraySource":
        """From `[layers, samples, width]`, or a list or dict of layers. They count from 1 unless numbered.

        A layer that is `[samples, tokens, width]` or `[samples, channels, height, width]` is pooled.
        """
        keys = list(features) if isinstance(features, Mapping) else []
        features = list(features.values()) if isinstance(features, Mapping) else features
        shape = getattr(features, "shape", None)
        if not (len(shape) in (3, 5) if shape is not None else isinstance(features, list | tuple)):
            got = type(features).__name__ if shape is None else f"shape {tuple(shape)}"
            raise InputError(
                f"features must be [layers, samples, width], or a list or dict of layers, got {got}; "
                "for a single layer x, pass [x], and if its first axis is the layers, pass list(x)"
            )
        numbered = bool(keys) and all(isinstance(key, Integral) for key in keys)
        numbers = tuple(layers if layers is not None else keys if numbered else range(1, len(features) + 1))
        if not len(features):
            raise InputError("the features hold no layers")
        if len(numbers) != len(features) or len(set(numbers)) != len(numbers):
            raise InputError(f"{len(features)} layers need as many distinct numbers, got {numbers}")
        arrays = {n: _pooled(n, _checked(n, array), pooling) for n, array in zip(numbers, features, strict=True)}
        if len({len(array) for array in arrays.values()}) > 1:
            counts = ", ".join(f"layer {number} has {len(array)}" for number, array in arrays.items())
            raise InputError(f"all layers must hold the same samples, but {counts}")
        return cls(arrays, object(), {} if numbered else dict(zip(numbers, map(str, keys), strict=False)))

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple(self.arrays)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(array.shape[1] for array in self.arrays.values())

    @property
    def samples(self) -> int:
        return len(self.arrays[self.layers[0]])

    def select(self, layers: Iterable[int | str]) -> "ArraySource":
        """A view on some layers, by number or by name, in the order given."""
        numbers = {name: number for number, name in self.names.items()}
        layers = [layers] if isinstance(layers, str) else list(layers)
        if unknown := [layer for layer in layers if isinstance(layer, str) and layer not in numbers]:
            raise InputError(f"there is no layer named '{unknown[0]}'; {suggest(unknown[0], numbers)}")
        wanted = (numbers[layer] if isinstance(layer, str) else layer for layer in layers)
        return replace(self, arrays={layer: self.arrays[layer] for layer in chosen_layers(wanted, self.layers)})

    def read(self, layer: int, rows: Rows) -> Array:
        array = self.arrays[layer]
        # `take` is quicker than indexing, but would first copy the whole of an array that is not contiguous.
        gathers = isinstance(array, np.ndarray) and array.flags.c_contiguous and not isinstance(rows, slice)
        piece = array.take(rows, axis=0) if gathers and np.asarray(rows).dtype.kind == "i" else array[rows]
        return _floats(piece)

    def row_ids(self) -> None:
        return None

    def summary(self, layer: int) -> None:
        return None


def as_source(features: Any) -> Source:
    """A source as it is; arrays, tensors and lists of them through `ArraySource`."""
    return features if isinstance(features, Source) else ArraySource.of(features)


def named(values: Array, measure: str, *sources: Source) -> Named:
    """`values`, which has an axis for the layers of each source, with their names."""
    result = values.view(Named)
    result.measure = measure
    result.layers = tuple(
        tuple(source.names.get(layer, layer) if isinstance(source, ArraySource) else layer for layer in source.layers)
        for source in sources
    )
    return result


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
    if array.ndim not in (2, 3, 4) or not all(array.shape[1:]):
        raise InputError(
            f"layer {layer} must be [samples, width], [samples, tokens, width] or [samples, channels, height, width], "
            f"got shape {tuple(array.shape)}"
        )
    return array


def _pooled(layer: int, array: Any, pooling: str) -> Any:
    pool = pooling_named(pooling)
    if array.ndim == 2:
        return array
    if array.ndim == 4 and pooling in ("first", "last"):
        raise InputError(f"layer {layer} is a map, which has no {pooling} token; use pooling='mean'")
    pieces = (_floats(array[rows]) for rows in spans(len(array) or 1, 64))
    tokens = (p if p.ndim == 3 else p.reshape(*p.shape[:2], p.shape[2] * p.shape[3]).mT for p in pieces)
    return np.concatenate([np.array(pool(piece)) for piece in tokens])


def _floats(piece: Any) -> Array:
    if not isinstance(piece, np.ndarray):
        piece = piece.detach().cpu()
        # NumPy has no bfloat16 or float8.
        piece = (piece.float() if piece.element_size() < 4 else piece).numpy()
    narrow = piece.dtype.kind == "f" and piece.dtype.itemsize <= 4
    return np.asarray(piece, dtype=np.float32 if narrow else np.float64)
