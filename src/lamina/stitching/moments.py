"""Running means and scatter matrices of the activations that meet at each cut. Each position is a sample."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from lamina.stitching.pair import Cut, Meeting, Pair, samples_of

_CPU_PIECE = 2**16
"""Numbers that are widened to float64 at a time, so that they are still in the processor's cache for the products."""


@dataclass(frozen=True)
class Scatter:
    """Of the bottom's activations X and the top's Y at one cut, in float64. The products are of centred columns."""

    count: int
    mean_x: Tensor
    mean_y: Tensor
    xx: Tensor
    xy: Tensor
    yy: Tensor | None

    def cka(self) -> float:
        """‖XᵀY‖²_F / (‖XᵀX‖_F ‖YᵀY‖_F); NaN if either is constant."""
        assert self.yy is not None
        norms = float(self.xx.norm() * self.yy.norm())
        return float(self.xy.square().sum()) / norms if norms else math.nan


class _Side:
    """Sums are taken about the first batch's mean, so that a large mean cancels no digits."""

    def __init__(self, first: Tensor, feeder: Cut, *, with_products: bool) -> None:
        self.feeder, self.count = feeder, 0
        """Several cuts may share a side, and the first of them adds each batch to it."""
        self.origin = first.mean(dim=(0, 1), dtype=torch.float64)
        self.total = torch.zeros_like(self.origin)
        self.products = self.total.new_zeros(len(self.total), len(self.total)) if with_products else None

    def take(self, piece: Tensor, cut: Cut) -> Tensor:
        """`[rows, positions, width]` to `[samples, width]` about the origin."""
        if piece.stride(1) == 1:  # A map lies channel by channel, and a copy that keeps it so is much faster.
            values = piece.permute(2, 0, 1).to(torch.float64, copy=True, memory_format=torch.contiguous_format)
            values = values.flatten(1).T
        else:
            values = piece.flatten(0, 1).to(torch.float64, copy=True)
        values -= self.origin
        if cut == self.feeder:
            self.count += len(values)
            self.total += values.sum(dim=0)
            if self.products is not None:
                self.products.addmm_(values.T, values)
        return values

    @property
    def mean(self) -> Tensor:
        return self.origin + self.total / self.count

    def centred(self, products: Tensor, other: "_Side") -> Tensor:
        return products - torch.outer(self.total, other.total) / self.count


class Moments:
    """Memory does not grow with the rows. YᵀY is kept only `with_targets`."""

    def __init__(self, pair: Pair, *, with_targets: bool = False) -> None:
        self._pair, self._with_targets = pair, with_targets
        self._sources: dict[Hashable, _Side] = {}
        self._targets: dict[int, _Side] = {}
        self._cuts: dict[Cut, tuple[_Side, _Side, Tensor]] = {}

    def add(self, meeting: Meeting) -> None:
        cut = meeting.cut
        x, y = (samples_of(hidden, meeting.target) for hidden in (meeting.source, meeting.target.hidden))
        if cut not in self._cuts:
            key = cut.bottom, self._pair.layouts(cut)[1]
            source = self._sources.setdefault(key, _Side(x, cut, with_products=True))
            target = self._targets.setdefault(cut.top, _Side(y, cut, with_products=self._with_targets))
            self._cuts[cut] = source, target, source.total.new_zeros(x.shape[-1], y.shape[-1])
        source, target, products = self._cuts[cut]
        for below, above in _pieces(x, y):
            products.addmm_(source.take(below, cut).T, target.take(above, cut))

    def scatter(self, cut: Cut) -> Scatter:
        source, target, products = self._cuts[cut]
        assert source.products is not None
        if not products.isfinite().all():
            layers = f"the bottom's layer {cut.bottom} or the top's layer {cut.top}"
            raise FloatingPointError(f"{layers} gives activations that are not finite; check the weights")
        xx, xy = source.centred(source.products, source), source.centred(products, target)
        yy = None if target.products is None else target.centred(target.products, target)
        return Scatter(source.count, source.mean, target.mean, xx, xy, yy)


def _pieces(x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Wide layers gain nothing from small pieces, so a piece has at least twice as many samples as columns."""
    width = max(x.shape[2], y.shape[2])
    rows = math.ceil(max(_CPU_PIECE / width, 2 * width) / x.shape[1]) if x.is_cpu else len(x)
    return zip(x.split(rows), y.split(rows), strict=True)
