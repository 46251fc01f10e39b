"""The functions that `import lamina` offers, which work without a study."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lamina.errors import InputError
from lamina.measures import ArraySource, Source, as_source, compare
from lamina.measures.kinds import Choice
from lamina.measures.selection import score_layers
from lamina.measures.summary import Array

if TYPE_CHECKING:
    from lamina.export.predictor import Predictor


def similarity(
    a: Any,
    b: Any = None,
    measure: Choice = "cka",
    *,
    layers: Sequence[int] | None = None,
    inputs: Any = None,
    **options: Any,
) -> Array:
    """The similarity of every layer of `a` to every layer of `b` (by default `a`), as `[layers of a, layers of b]`.

    `a` and `b` are each a `[layers, samples, width]` array or tensor, a list of `[samples, width]` ones, or the path
    of a cache. `measure` is a name, or a function of two `[samples, width]` arrays. `layers` picks layers of both by
    number. Arrays count from 1, and a cache gives its blocks 1..L unless `layers` asks for 0, the embedding.
    The deconfounded measures need the network's `inputs`. `options` are the fields of `lamina.measures.Options`.

    Bad input raises `ValueError`. An undefined value is NaN, with a `MeasureWarning` that names the layer.
    """
    if not (isinstance(measure, str) or callable(measure)):
        raise InputError(
            f"measure must be one name or function, got {measure!r}; lamina.measures.compare takes several"
        )
    first = open_features(a, layers)
    second = first if b is None or b is a else open_features(b, layers)
    if measure in ("cosine", "cosine_raw") and not set(first.widths) & set(second.widths):
        raise InputError(
            f"{measure} needs equal widths, but a has {sorted(set(first.widths))} and b has "
            f"{sorted(set(second.widths))}; use cka, which takes any"
        )
    (values,) = compare(first, second, [measure], inputs=inputs, **options).values()
    return values


def variability(a: Any, labels: Any, *, layers: Sequence[int] | None = None) -> Array:
    """Hidden-state variability ν of each layer (Xie et al. 2022), as `[layers]`. The lowest sets classes apart best.

    `a` and `layers` are as for `similarity`, and `labels` holds a class for each sample.

    Bad input raises `ValueError`. An undefined value is NaN, with a `MeasureWarning` that says why.
    """
    return score_layers(open_features(a, layers), labels, ["variability"])["variability"]


def layer_scores(
    a: Any,
    labels: Any,
    scores: str | Sequence[str] = ("variability", "cca", "rank"),
    *,
    layers: Sequence[int] | None = None,
    classifier: Any = None,
    groups: Any = None,
) -> dict[str, Array]:
    """Scores of how well each layer sets the classes apart, each as `[layers]`.

    `scores` are any of `variability`, `cca`, `rank` and `nc1` to `nc4`. `nc3` and `nc4` need the `classifier` that
    reads these very features: a `torch.nn.Linear`, its `[classes, width]` weight, or a tuple of weight and bias.
    Labels are then the numbers of its outputs. Rows with the same one of `groups` share a fold of `cca`.
    The rest is as for `variability`.
    """
    source = open_features(a, layers)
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


def open_features(features: Any, layers: Sequence[int] | None = None) -> Source:
    """The source for whatever a user passes as features."""
    if isinstance(features, str | os.PathLike):
        from lamina.activations.parquet import FeatureCache

        cache = FeatureCache(Path(features))
        return cache.select([layer for layer in cache.layers if layer] or cache.layers if layers is None else layers)
    if layers is None:
        return as_source(features)
    source: Any = features if isinstance(features, Source) else ArraySource.of(features)
    chosen: Source = source.select(layers)
    return chosen
