"""A run's own figures, as SVG. The tracker runs beside the study, and matplotlib would cost it a second a run."""

import functools
import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from lamina.store.journal import Point
from lamina.tracking.cells import Curves

_WIDTH, _HEIGHT, _COLUMNS = 300, 250, 3
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 285, 30, 205
"""A panel's size, and the edges of its plot."""
_VIRIDIS = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])


def figures_of(
    title: str, curves: Curves, training: Iterable[Point], analysed: Path | None
) -> dict[str, Callable[[], str]]:
    """Each is drawn when it is called. `analysed` is the folder of the run's `analyse` step."""
    pages: dict[str, dict[str, dict[int, float]]] = {}
    for (split, metric), curve in curves.items():
        pages.setdefault(f"layers-{split}", {})[metric] = {layer: point.value for layer, point in curve.items()}
    for point in training:
        if point.key.startswith(("train/", "validation/")):
            pages.setdefault("training", {}).setdefault(point.key, {})[point.step] = point.value
    figures: dict[str, Callable[[], str]] = {
        name: functools.partial(_curves, title, lines, "Step" if name == "training" else "Layer")
        for name, lines in pages.items()
    }
    if analysed and (table := analysed / "similarity.parquet").exists():
        figures["similarity"] = functools.partial(_similarity, title, table)
    return {f"figures/{name}.svg": draw for name, draw in figures.items()}


def _curves(title: str, lines: Mapping[str, Mapping[int, float]], along: str) -> str:
    return _page(title, [_line(name, sorted(values.items()), along) for name, values in lines.items()])


def _similarity(title: str, table: Path) -> str:
    maps: dict[str, dict[tuple[int, int], float | None]] = {}
    for row in pq.ParquetFile(io.BytesIO(table.read_bytes())).read().to_pylist():
        maps.setdefault(f"{row['measure']}, {row['split']}", {})[row["layer_a"], row["layer_b"]] = row["value"]
    defined = {
        name: {at: value for at, value in cells.items() if value is not None and math.isfinite(value)}
        for name, cells in maps.items()
    }
    return _page(title, [_heat_map(name, cells) for name, cells in defined.items() if cells])


def _line(name: str, points: Sequence[tuple[int, float]], along: str) -> Iterator[str]:
    steps, values = np.array(points).T
    across, up = (steps[0] - 0.3, steps[-1] + 0.3), _span(values.min(), values.max())
    yield from _frame(name, along, across, (_LEFT, _RIGHT))
    for tick in _ticks(*up):
        y = float(np.interp(tick, up, (_BOTTOM, _TOP)))
        yield f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke="#ddd"/>{_text(_LEFT - 6, y + 4, f"{tick:g}", "end")}'
    places = np.column_stack([np.interp(steps, across, (_LEFT, _RIGHT)), np.interp(values, up, (_BOTTOM, _TOP))])
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    yield f'<polyline points="{path}" fill="none" stroke="#0072b2" stroke-width="1.5"/>'
    if len(places) <= 50:
        yield from (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="#0072b2"/>' for x, y in places)


def _heat_map(name: str, cells: Mapping[tuple[int, int], float]) -> Iterator[str]:
    """Each cell lies at its layers' numbers, so a layer that was not cached leaves a gap."""
    layers, side = [layer for pair in cells for layer in pair], _BOTTOM - _TOP
    across, low, high = (min(layers) - 0.5, max(layers) + 0.5), min(cells.values()), max(cells.values())
    size, left = side / (across[1] - across[0]), _LEFT - 25
    yield from _frame(name, "Layer", across, (left, left + side))
    for tick in _ticks(*across, least=1):
        yield _text(left - 6, _BOTTOM - (tick - across[0]) * size + 4, f"{tick:g}", "end")
    for (a, b), value in cells.items():
        x, y = left + (b - 0.5 - across[0]) * size, _BOTTOM - (a + 0.5 - across[0]) * size
        yield _box(x, y, size, size, (value - low) / (high - low or 1))
    yield from (_box(left + side + 8, _BOTTOM - side * n / 25, 10, side / 25, (n - 0.5) / 25) for n in range(1, 26))
    yield from (_text(left + side + 22, y, f"{value:.3g}", "start") for y, value in ((_BOTTOM, low), (_TOP + 9, high)))


def _box(x: float, y: float, width: float, height: float, share: float) -> str:
    colour = "".join(f"{round(np.interp(4 * share, range(5), channel)):02x}" for channel in _VIRIDIS.T)
    place = f'x="{x:.2f}" y="{y:.2f}" width="{width:.2f}" height="{height:.2f}"'
    return f'<rect {place} fill="#{colour}" shape-rendering="crispEdges"/>'


def _frame(name: str, along: str, across: tuple[float, float], edges: tuple[int, int]) -> Iterator[str]:
    middle = sum(edges) / 2
    yield _text(middle, _TOP - 10, name) + _text(middle, _BOTTOM + 32, along)
    yield f'<path d="M{edges[0]} {_TOP}V{_BOTTOM}H{edges[1]}" fill="none" stroke="#555"/>'
    for tick in _ticks(*across, least=1):
        yield _text(float(np.interp(tick, across, edges)), _BOTTOM + 16, f"{tick:g}")


def _span(low: float, high: float) -> tuple[float, float]:
    margin = max(0.05 * (high - low), 1e-4 * abs(high)) or 0.05
    return low - margin, high + margin


def _ticks(low: float, high: float, least: float = 0) -> list[float]:
    """At most seven round numbers, at least `least` apart."""
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = max(least, next(power * times for times in (1, 2, 5, 10) if (high - low) / (power * times) <= 6))
    return [number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _page(title: str, panels: Sequence[Iterable[str]]) -> str:
    width, height = _COLUMNS * _WIDTH, 30 + math.ceil(len(panels) / _COLUMNS) * _HEIGHT
    placed = (
        f'<g transform="translate({at % _COLUMNS * _WIDTH} {30 + at // _COLUMNS * _HEIGHT})">{"".join(panel)}</g>'
        for at, panel in enumerate(panels)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
        f'<g font-size="14" font-weight="bold">{_text(12, 20, title, "start")}</g>{"".join(placed)}</svg>'
    )
