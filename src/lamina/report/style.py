"""The look of all figures: fonts, size, and the pens that set series apart."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import matplotlib
import matplotlib.style
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from lamina.study.schema.report import Report
from lamina.study.style_file import font_file, read_style

PALETTE = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
"""Okabe and Ito's colours, which stay apart under the common kinds of colour blindness."""
GREY = "#666666"
_MARKERS = "os^vPX<>*"
"""No diamond, which singles out a point."""
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (8, 2)), (0, (3, 1, 1, 1, 1, 1)), (0, (2, 2)))

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": "medium",
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "lines.markersize": 4,
    "lines.linewidth": 1.3,
    "savefig.dpi": 150,
}
_OFF = ("text.parse_math", "axes.formatter.use_mathtext", "figure.autolayout", "figure.constrained_layout.use")
"""Whatever a style file says, a label with dollar signs is no formula, and a figure is laid out once."""
_SIZE: ContextVar[Sequence[float]] = ContextVar("size", default=())


@contextlib.contextmanager
def styled(look: Report) -> Iterator[None]:
    """From matplotlib's own defaults, so that the machine's matplotlibrc changes no figure."""
    own = read_style(look.style) if look.style else {}
    chosen = {key: value for key, value in (("font.family", look.font), ("font.size", look.font_size)) if value}
    token = _SIZE.set(look.size or own.get("figure.figsize", ()))
    try:
        with matplotlib.style.context(["default", STYLE, own, chosen, dict.fromkeys(_OFF, False)]):
            # Only a TrueType font can be embedded as one, which is what publishers ask for.
            matplotlib.rcParams["pdf.fonttype"] = 42 if font_file().lower().endswith(".ttf") else 3
            yield
    finally:
        _SIZE.reset(token)


def text_scale() -> float:
    """The font's size over the usual one."""
    return float(matplotlib.rcParams["font.size"] / STYLE["font.size"])


def chosen_width() -> float | None:
    return next(iter(_SIZE.get()), None)


def new_figure(width: float, row_height: float, rows: float = 1) -> Figure:
    """Of this size in inches, unless the study sets another."""
    size = _SIZE.get()
    if size:
        width, row_height = size[0], size[1] if size[1:] else row_height * min(1, max(0.7, size[0] / width))
    return Figure(figsize=(width, row_height * rows + 0.3 * text_scale()), layout="constrained")


@dataclass(frozen=True)
class Pen:
    """Series differ in all three, so that they stay apart in grey print."""

    colour: str
    marker: str = "o"
    dashes: Any = "-"

    @property
    def points(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker, "linestyle": "none"}

    @property
    def line(self) -> dict[str, Any]:
        return self.points | {"linestyle": self.dashes}


def pens_for(count: int) -> list[Pen]:
    """With the style's own colours, markers and dashes, where it has enough."""
    cycle = matplotlib.rcParams["axes.prop_cycle"].by_key()
    own = {key: values for key, values in cycle.items() if len(values) >= count}
    ramp = [matplotlib.colormaps["viridis"](0.9 * at / max(count - 1, 1)) for at in range(count)]
    colours, markers, dashes = own.get("color", ramp), own.get("marker", _MARKERS), own.get("linestyle", _DASHES)
    return [Pen(to_hex(colours[at]), markers[at % len(markers)], dashes[at % len(dashes)]) for at in range(count)]
