"""What a measure is: a formula, and the statistic that it reads."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

from lamina.errors import InputError
from lamina.registry import Registry

Choice: TypeAlias = str | Callable[..., Any]
Choices: TypeAlias = Choice | Iterable[Choice] | Mapping[str, Choice]


class Statistic(Enum):
    """What a formula is given, and what it returns. All pair formulas but a user's own are symmetric."""

    ROW_PRODUCTS = auto()
    """`(RowProducts) -> [rows, layers, layers]`, which is averaged over rows."""
    GRAM_SUMS = auto()
    """`(GramSums) -> [layers, layers]`."""
    BATCH_SUMS = auto()
    """`(Iterable[GramSums]) -> [layers, layers]`."""
    COVARIANCES = auto()
    """`(x: Covariance, y: Covariance, cross, Options) -> float`."""
    GEOMETRY = auto()
    """`(Geometry, Options) -> array`, for one layer. The measure is the cosine between two layers' arrays."""
    FEATURES = auto()
    """`(x, y) -> float`, or for a per-layer measure `(x) -> float`, on `[samples, width]` arrays."""
    STEP = auto()
    """`(before, after) -> [rows]`, on a block's input and output, which is averaged over rows."""
    PATH = auto()
    """`(first, here, last) -> [rows]`, which is averaged over rows."""
    SPECTRUM = auto()
    """`(Spectrum) -> float`."""


@dataclass(frozen=True)
class Measure:
    formula: Callable[..., Any]
    reads: Statistic
    least_samples: int = 2
    centred: bool = True
    """It ignores a layer's mean, and so is undefined for a constant layer."""
    biased: bool = False
    """A CKA by the biased HSIC: unrelated layers score above 0, the more so the fewer the samples."""
    whitens: bool = False
    """It inverts a covariance, and so needs more samples than columns."""
    needs_inputs: bool = False
    undefined_when: str = "its formula has no value"
    """Ends the warning about a NaN that neither a constant layer nor a value that is not finite explains."""


def reads(statistic: Statistic, **traits: Any) -> Callable[[Callable[..., Any]], Measure]:
    """Make a formula a `Measure`."""
    return lambda formula: Measure(formula, statistic, **traits)


def chosen(choices: Choices, registry: Registry[str]) -> dict[str, Measure]:
    """Measures by name. A plain function is a user's own, and goes by its key in a mapping or else its `__name__`."""
    if isinstance(choices, str) or callable(choices):
        choices = [choices]
    named = choices.items() if isinstance(choices, Mapping) else [(_name(choice), choice) for choice in choices]
    measures: dict[str, Measure] = {}
    for name, choice in named:
        if callable(choice):
            measure = Measure(choice, Statistic.FEATURES, centred=False, undefined_when="the function returned NaN")
        else:
            measure = registry.load(str(choice))
        if measures.setdefault(name, measure) != measure:
            raise InputError(f"two measures are named '{name}'; pass a mapping of distinct names to functions")
    return measures


def reading(measures: Mapping[str, Measure], *statistics: Statistic) -> dict[str, Measure]:
    return {name: measure for name, measure in measures.items() if measure.reads in statistics}


def _name(choice: Choice) -> str:
    return getattr(choice, "__name__", type(choice).__name__) if callable(choice) else str(choice)
