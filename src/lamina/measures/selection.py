"""Scores of how well each layer sets classes apart, and the layer that they prefer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lamina.errors import InputError
from lamina.measures.caveats import warn
from lamina.measures.classes import ClassedLayer, Classes, Classifier, UndefinedError, as_array
from lamina.measures.formulas.collapse import noise_share
from lamina.measures.probe import pearson
from lamina.measures.sources import Source, named
from lamina.measures.summary import Array
from lamina.progress import counted
from lamina.registry import CHOOSING_SCORES, NEED_CLASSIFIER, SELECTION_SCORES

FEW_ROWS, NOISY_MEANS = 200, 0.1
"""Scores are flagged at this many rows or fewer, and where more than this share of tr(Σb) is sampling noise."""

Linear = tuple[Any, Any]
"""A classifier's `[outputs, width]` weight, and its `[outputs]` bias or None."""


def score_layers(
    source: Source,
    labels: Any,
    scores: Sequence[str],
    *,
    classifiers: Mapping[int, Linear] | None = None,
    groups: Any = None,
    class_names: Sequence[str] = (),
) -> dict[str, Array]:
    """Each of `scores` as `[layers]`. `labels` and `groups` are `[samples]`.

    With `classifiers`, which are by layer, a label is the number of an output. `class_names` are for warnings.
    """
    formulas = {name: SELECTION_SCORES.load(name).formula for name in scores}
    if (headless := [name for name in formulas if name in NEED_CLASSIFIER]) and not classifiers:
        raise InputError(f"{headless[0]} compares a classifier with the class means; pass `classifier`")
    classes = Classes.of(labels, source.samples, groups)
    found: dict[str, Array] = {name: named(np.full(len(source.layers), np.nan), name, source) for name in formulas}
    if cause := _unusable(classes, class_names):
        for name in formulas:
            warn(f"{name} is undefined at every layer, since {cause}")
        return found
    for place, (number, width) in counted(enumerate(zip(source.layers, source.widths, strict=True)), "layer scores"):
        linear = (classifiers or {}).get(number)
        layer = ClassedLayer(source, number, classes, linear and _classifier(linear, classes, number, width))
        for name, formula in formulas.items():
            try:
                if not layer.finite:
                    raise UndefinedError("which has a value that is not finite")
                found[name][place] = formula(layer)
            except UndefinedError as undefined:
                warn(f"{name} is undefined for layer {number}, {undefined}")
    if "nc2" in found and len(classes) == 2:
        warn("nc2 is 0 at every layer, since the means of two classes always form a simplex")
    _tell_few_rows(source, classes, found)
    return found


def best_layer(score: str, source: Source, labels: Any, *, groups: Any = None) -> tuple[int, Array]:
    """The block that one of `CHOOSING_SCORES` prefers, and the score at each of `source.layers`."""
    values = score_layers(source, labels, [CHOOSING_SCORES.check(score)], groups=groups)[score]
    if (best := preferred(score, source.layers, values)) is None:
        raise InputError(
            f"no layer can be chosen, since {score} is undefined at every one; "
            "it needs features that vary, and two classes or more with several rows each"
        )
    return best, values


def preferred(score: str, layers: Iterable[int], values: Iterable[float]) -> int | None:
    """The layer with the best value, and the lowest of equals. The embedding is no block, and is never chosen."""
    sign = 1 if SELECTION_SCORES.load(score).lower_is_better else -1
    ranked = [(sign * v, layer) for layer, v in zip(layers, values, strict=True) if layer and not np.isnan(v)]
    return min(ranked)[1] if ranked else None


def roughness(curve: ArrayLike, name: str = "roughness") -> float:
    """ζ: the sum of squared second differences of a score over consecutive layers, `[layers]`, once z-scored."""
    values = np.asarray(curve, dtype=np.float64)
    if values.ndim != 1:
        raise InputError(f"{name} needs a curve, [layers], got shape {list(values.shape)}")
    if len(values) < 3 or not np.isfinite(values).all() or not np.ptp(values):
        warn(f"{name} is undefined (NaN): it needs 3 layers or more, and values that are defined and differ")
        return float("nan")
    return float(np.square(np.diff(values / values.std(), n=2)).sum())


def correlation(x: ArrayLike, y: ArrayLike, name: str = "the correlation") -> float:
    """Pearson's, between two curves `[layers]`, over the places where both are defined."""
    curves = np.array([x, y], dtype=np.float64)
    curves = curves[:, ~np.isnan(curves).any(axis=0)]
    value = pearson(*curves) if curves.shape[1] >= 3 else np.nan
    if np.isnan(value):
        warn(f"{name} is undefined (NaN): it needs 3 layers or more, and values that differ between them")
    return value


def _unusable(classes: Classes, class_names: Sequence[str]) -> str | None:
    if len(classes) < 2:
        return "there is only one class" if len(classes) else "there are no rows"
    if classes.counts.min() < 2:
        label = classes.names[classes.counts.argmin()]
        return f"the class {class_names[label] if class_names else label} has only one row"
    return None


def _classifier(linear: Linear, classes: Classes, layer: int, width: int) -> Classifier:
    weight = as_array(linear[0]).astype(np.float64)
    if weight.ndim != 2 or weight.shape[1] != width:
        raise InputError(f"layer {layer} needs a classifier of shape [classes, {width}], got {list(weight.shape)}")
    bias = np.zeros(len(weight)) if linear[1] is None else as_array(linear[1]).astype(np.float64)
    if bias.shape != (len(weight),):
        raise InputError(f"the classifier's bias must be [{len(weight)}], got {list(bias.shape)}")
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        raise InputError("the classifier has a weight that is not finite")
    if classes.names.dtype.kind not in "iufb" or classes.names[0] < 0 or classes.names[-1] >= len(weight):
        raise InputError(f"with a classifier, labels must be the numbers of its outputs, from 0 to {len(weight) - 1}")
    return Classifier(weight, bias, classes.names.astype(np.int64))


def _tell_few_rows(source: Source, classes: Classes, found: Mapping[str, Array]) -> None:
    """Noise in the class means passes for spread between them, which lowers ν, and most where it is highest."""
    names = [name for name in found if name in CHOOSING_SCORES.entries and not np.isnan(found[name]).all()]
    problem = f"{source.samples:,} rows are too few to trust {', '.join(names)}"
    cure = f"Xie et al. found variability unreliable at {FEW_ROWS} rows, and stable from 5,000"
    if names and source.samples <= FEW_ROWS:
        warn(f"{problem}; {cure}")
    elif (name := next((name for name in ("variability", "nc1") if name in names), None)) is not None:
        best = source.layers[int(np.nanargmin(found[name]))]
        if (share := noise_share(ClassedLayer(source, best, classes))) > NOISY_MEANS:
            rows = f"{source.samples:,} rows, {classes.counts.min():,} in the smallest class,"
            noise = f"sampling noise makes about {min(share, 1):.0%} of the spread between the class means"
            warn(f"{rows} are too few to trust {name}: at layer {best}, where it is lowest, {noise}")
