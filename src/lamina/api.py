"""The functions that `import lamina` offers, which work without a study."""

import os
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lamina.errors import InputError
from lamina.measures import ArraySource, Source, compare
from lamina.measures.features import Features
from lamina.measures.kinds import Choice
from lamina.measures.pairing import check_second
from lamina.measures.selection import score_layers
from lamina.measures.summary import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor, nn

    from lamina.export.predictor import Predictor

Layers = int | str | Sequence[int | str] | None


def capture(
    model: "nn.Module",
    batches: Iterable[Any],
    layers: "str | nn.Module | Iterable[str | nn.Module] | None" = None,
    pooling: "str | Callable[[Tensor], Tensor]" = "mean",
) -> Features:
    """Run `model` over `batches`, and return a dict of each layer's name and its `[samples, width]` array.

    A batch is a tensor, a tuple such as `(x, y)`, or a dict of the model's arguments, which may hold further keys.
    `layers` are modules, their names or patterns such as `"encoder.layer.*"`; by default they are the model's blocks.
    `pooling` is `mean`, `first`, `last`, `tokens` (a row for each) or `flatten`, none of which counts padding, or a
    function from a layer's output to `[samples, width]`. The result's `labels` are those that the batches held.

    The model runs in evaluation mode, and is left as it was. Bad or ambiguous input raises `ValueError`.
    """
    from lamina.capturing import run

    return run.capture(model, batches, layers, pooling)


def plot(result: Any, *, title: str | None = None) -> "Figure":
    """A heat map of a `[layers, layers]` result, a curve of a `[layers]` one, or a panel for each in a dict of them.

    A notebook shows the figure, and `figure.savefig("cka.pdf")` stores it.
    """
    from lamina.report.plot import draw

    return draw(result, title)


def similarity(
    a: Any,
    b: Any = None,
    measure: Choice = "cka",
    *,
    layers: Layers = None,
    pooling: str = "mean",
    inputs: Any = None,
    **options: Any,
) -> Array:
    """The similarity of every layer of `a` to every layer of `b` (by default `a`), as `[layers of a, layers of b]`.

    `a` and `b` are each what `capture` returns, a `[layers, samples, width]` array or tensor, a list or dict of
    layers, or the path of a cache. A layer is `[samples, width]`, or else `[samples, tokens, width]` or
    `[samples, channels, height, width]`, which `pooling` reduces as in `capture`. `measure` is a name, or a function
    of two `[samples, width]` arrays. `layers` picks layers of both by name or number. Arrays count from 1, and a cache
    gives its blocks 1..L unless `layers` asks for 0, the embedding.
    The deconfounded measures need the network's `inputs`. `options` are the fields of `lamina.measures.Options`.

    Bad input raises `ValueError`. An undefined value is NaN, with a `MeasureWarning` that names the layer.
    """
    if not (isinstance(measure, str) or callable(measure)):
        raise InputError(
            f"measure must be one name or function, got {measure!r}; lamina.measures.compare takes several"
        )
    check_second(a, b)
    first = open_features(a, layers, pooling)
    second = first if b is None or b is a else open_features(b, layers, pooling)
    if measure in ("cosine", "cosine_raw") and not set(first.widths) & set(second.widths):
        raise InputError(
            f"{measure} needs equal widths, but a has {sorted(set(first.widths))} and b has "
            f"{sorted(set(second.widths))}; use cka, which takes any"
        )
    (values,) = compare(first, second, [measure], inputs=inputs, **options).values()
    return values


def variability(a: Any, labels: Any = None, *, layers: Layers = None, pooling: str = "mean") -> Array:
    """Hidden-state variability ν of each layer (Xie et al. 2022), as `[layers]`. The lowest sets classes apart best.

    `labels` holds a class for each sample, and by default is what `capture` found. The rest is as for `similarity`.

    Bad input raises `ValueError`. An undefined value is NaN, with a `MeasureWarning` that says why.
    """
    return layer_scores(a, labels, "variability", layers=layers, pooling=pooling)["variability"]


def layer_scores(
    a: Any,
    labels: Any = None,
    scores: str | Sequence[str] = ("variability", "cca", "rank"),
    *,
    layers: Layers = None,
    pooling: str = "mean",
    classifier: Any = None,
    groups: Any = None,
) -> dict[str, Array]:
    """Scores of how well each layer sets the classes apart, each as `[layers]`.

    `scores` are any of `variability`, `cca`, `rank` and `nc1` to `nc4`. `nc3` and `nc4` need the `classifier` that
    reads these very features: a `torch.nn.Linear`, its `[classes, width]` weight, or a tuple of weight and bias.
    Labels are then the numbers of its outputs. Rows with the same one of `groups` share a fold of `cca`.
    The rest is as for `variability`.
    """
    source = open_features(a, layers, pooling)
    if labels is None and isinstance(a, Features):
        labels = a.labels
    if labels is None:
        raise InputError("pass `labels`, with a class for each sample")
    if hasattr(classifier, "weight"):
        classifier = (classifier.weight, getattr(classifier, "bias", None))
    linear = classifier if isinstance(classifier, tuple) and len(classifier) == 2 else (classifier, None)
    classifiers = None if classifier is None else dict.fromkeys(source.layers, linear)
    names = [scores] if isinstance(scores, str) else scores
    return score_layers(source, labels, names, classifiers=classifiers, groups=groups)


def load(folder: str | os.PathLike[str]) -> "Predictor":
    """The model that `lamina export` saved, with its preprocessing, class names and any exit threshold, on the CPU.

    Nothing is downloaded, and no code in the folder runs. Bad input raises `ValueError`.
    """
    from lamina.export.format import read_export
    from lamina.export.predictor import Predictor

    return Predictor(read_export(Path(folder).expanduser().absolute()))


def open_features(features: Any, layers: Any = None, pooling: str = "mean") -> Source:
    """The source for whatever a user passes as features."""
    if isinstance(layers, str | Integral):
        layers = [layers]
    if isinstance(features, str | os.PathLike):
        from lamina.activations.parquet import FeatureCache

        cache = FeatureCache(Path(features))
        if layers is not None:
            return cache.select(layers)
        return cache.blocks() if any(cache.layers) else cache
    source: Any = features if isinstance(features, Source) else ArraySource.of(features, pooling=pooling)
    chosen: Source = source if layers is None else source.select(layers)
    return chosen
