"""`lamina.plot`: a figure of what a measure returned."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from lamina.errors import InputError
from lamina.measures import Survey
from lamina.measures.classes import as_array
from lamina.measures.features import Features
from lamina.report.fonts import Fonts
from lamina.report.style import STYLE

_MOST_TICKS, _MOST_PANELS = 32, 24
_TAKES = "plot takes the result of a measure, such as lamina.similarity(features), or a dict of a few"


class _Shown(Figure):
    """A notebook shows it without pyplot, which would keep every figure alive."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def draw(result: Any, title: str | None = None) -> Figure:
    if isinstance(result, Survey):
        result = result.pairs | result.layers
    panels = result if isinstance(result, Mapping) else {getattr(result, "measure", ""): result}
    if isinstance(result, Features) or not 0 < len(panels) <= _MOST_PANELS:
        raise InputError(_TAKES)
    values = {name: _values(panel) for name, panel in panels.items()}
    layers = {name: getattr(panel, "layers", ()) for name, panel in panels.items()}
    ticks = min(max(max(array.shape) for array in values.values()), _MOST_TICKS)
    margin = 0.07 * max((len(name) for own in layers.values() for one in own for name in _short(one)), default=2)
    side = max(2.4, 0.16 * ticks) + margin
    columns = min(len(panels), 2 if len(panels) == 4 else 3)
    rows = math.ceil(len(panels) / columns)
    with matplotlib.rc_context(STYLE | {"text.parse_math": False}):
        figure = _Shown(figsize=((side + 1.4) * columns, (side + 0.7) * rows), layout="constrained")
        for place, (name, array) in enumerate(values.items(), 1):
            axes = figure.add_subplot(rows, columns, place)
            (_heat_map if array.ndim == 2 else _curve)(axes, array, str(name))
            own = layers[name] or [None] * array.ndim
            alike = own[0] == own[-1] and array.shape[0] == array.shape[-1]
            for axis, count, names, whose in zip(
                (axes.xaxis, axes.yaxis), array.shape[::-1], own[::-1], "ba", strict=False
            ):
                _name_layers(axis, count, names, f" of {whose}" if array.ndim == 2 and not alike else "")
        if title:
            figure.suptitle(title)
        Fonts().fit(figure)
    return figure


def _values(result: Any) -> Any:
    try:
        values = as_array(result).astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{_TAKES}; got a {type(result).__name__}") from error
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"{_TAKES}; got shape {values.shape}")
    return values


def _heat_map(axes: Axes, values: Any, measure: str) -> None:
    """Grey where a value is undefined."""
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="#dddddd")
    image = axes.imshow(values, origin="lower", aspect="auto", cmap=colours, interpolation="nearest")
    axes.figure.colorbar(image, ax=axes, label=measure, pad=0.03)


def _curve(axes: Axes, values: Any, measure: str) -> None:
    axes.plot(values, marker="o")
    axes.set(ylabel=measure, xlim=(-0.5, len(values) - 0.5))
    axes.grid(axis="y")


def _name_layers(axis: Axis, count: int, layers: Sequence[int | str] | None, whose: str) -> None:
    """Without names, the places count from 1 as the layers of an array do."""
    names = _short(layers or range(1, count + 1))
    places = range(count)[:: -math.ceil(count / _MOST_TICKS)][::-1]
    upright = axis is axis.axes.xaxis and max(map(len, names)) > (2 if count < 16 else 1)
    axis.set_ticks(places, [names[place] for place in places], rotation=90 * upright)
    axis.set_label_text(f"layer{whose}")


def _short(layers: Sequence[int | str]) -> list[str]:
    return [name if len(name := str(layer)) <= 40 else f"…{name[-39:]}" for layer in layers]
