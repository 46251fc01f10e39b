"""The parts of `run.train` that say which layers are tuned, and how."""

import re
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from lamina.errors import suggest
from lamina.registry import CHOOSING_SCORES
from lamina.study.schema.base import Count, Pooling, Settings, named_in

Place = int | str
"""A layer's number, or `best`, `middle` or `last` with an optional offset."""

_RELATIVE = re.compile(r"(?P<anchor>best|middle|last)(?P<offset>[-+][0-9]+)?")
FULL: list[Place] = [1, "last", "last"]


def _ending_at(anchor: str, count: int) -> list[Place]:
    return [f"{anchor}-{count - 1}" if count > 1 else anchor, anchor]


STRATEGIES: dict[str, list[Place]] = {
    "full": FULL,
    **{f"top-{count}": [*_ending_at("last", count), "last"] for count in (1, 2, 3)},
    **{
        f"{name}-{count}{suffix}": [*_ending_at(anchor, count), head]
        for name, anchor in (("mid", "middle"), ("down", "best"))
        for suffix, head in (("", "last"), ("-cut", anchor))
        for count in (1, 2, 3)
    },
    "down-all": [1, "best", "last"],
    "down-all-cut": [1, "best", "best"],
    "up": ["best+1", "last", "last"],
}
"""The strategies and baselines of Xie et al. (2022), as (bottom, top, head)."""


class Span(NamedTuple):
    """Blocks `bottom` to `top` are tuned, and the head follows block `head`."""

    bottom: int
    top: int
    head: int


def _parts(place: Place) -> tuple[str | None, int]:
    """What it counts from, and how far."""
    if type(place) is int and place >= 1:
        return None, place
    if isinstance(place, str) and (found := _RELATIVE.fullmatch(place.replace(" ", ""))):
        return found["anchor"], int(found["offset"] or 0)
    raise ValueError(f"{place!r} is not a layer; give a number from 1, or best, middle or last, as in best-2")


def _as_places(layers: Any) -> list[Place]:
    """In one spelling, so that equal strategies are one run."""
    if isinstance(layers, str):
        if layers not in STRATEGIES:
            raise ValueError(f"unknown strategy '{layers}'; {suggest(layers, STRATEGIES)}")
        return STRATEGIES[layers]
    if not isinstance(layers, list) or len(layers) != 3:
        raise ValueError(f"should be [bottom, top, head], or a name such as top-3, not {layers!r}")
    parts = [_parts(place) for place in layers]
    for (anchor, offset), (next_anchor, next_offset) in pairwise(parts):
        if anchor == next_anchor and offset > next_offset:
            raise ValueError(f"{layers} is not in the order [bottom, top, head]")
    return [offset if anchor is None else f"{anchor}{offset:+}".removesuffix("+0") for anchor, offset in parts]


Layers = Annotated[list[Place], BeforeValidator(_as_places)]


def needs_best(layers: list[Place]) -> bool:
    return any(_parts(place)[0] == "best" for place in layers)


def span_of(layers: list[Place], depth: int, best: int | None = None) -> Span:
    """It may fall outside the model. The middle of 24 layers is 13, as in the paper."""
    anchors = {None: 0, "last": depth, "middle": depth // 2 + 1} | ({"best": best} if best else {})
    return Span(*(anchors[anchor] + offset for anchor, offset in map(_parts, layers)))


class Select(Settings):
    """How `best` is found: on training rows, in the model as it is before tuning."""

    score: Annotated[str, named_in(CHOOSING_SCORES)] = "variability"
    """The score that chooses the layer."""
    pooling: Pooling = "mean"
    """A sample's feature, as in `run.cache`."""
    rows: Count = 5_000
    """At most this many rows, stratified."""


class Adapters(Settings):
    """Houlsby adapters in the chosen blocks. They train with those blocks' norms, in place of the blocks' weights."""

    width: Count = 256
    """The width of the bottleneck, which uses GELU and starts as the identity. One follows the attention's projection
    and one the feed-forward, each before its dropout."""
