"""Running means and scatter matrices of the activations that meet at each cut. Each position is a sample."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from lamina.analyses.stitching.pair import Cut, Meeting, Pair, samples_of

_CPU_PIECE = 2**16
"""Numbers that are widened to float64 at a time, so that they are still in the processor's cache for the products."""
_NOISE = 1e-10
"""A float64 difference under this share of its terms has too few digits left."""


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

    @property
    def off_diagonal(self) -> Tensor:
        """The sum of the Gram matrix without its diagonal."""
        assert self.products is not None
        return self.total @ self.total - self.products.trace()

    def centred(self, products: Tensor, other: "_Side") -> Tensor:
        return products - torch.outer(self.total, other.total) / self.count


class Moments:
    """Memory does not grow with the rows. What CKA needs is kept only `with_targets`. `skip_first` is for text."""

    def __init__(self, pair: Pair, *, with_targets: bool = False, skip_first: int = 0) -> None:
        self._pair, self._with_targets, self._skip = pair, with_targets, skip_first
        self._by_norms: dict[Cut, list[Tensor]] = {}
        """WᵀX, WᵀY and WᵀW, where the two columns of W are each sample's ‖x‖² and ‖y‖²."""
        self._sources: dict[Hashable, _Side] = {}
        self._targets: dict[int, _Side] = {}
        self._cuts: dict[Cut, tuple[_Side, _Side, Tensor]] = {}

    def add(self, meeting: Meeting) -> None:
        cut = meeting.cut
        x, y = (samples_of(hidden, meeting.target, self._skip) for hidden in (meeting.source, meeting.target.hidden))
        if not x.numel():
            return
        if cut not in self._cuts:
            key = cut.bottom, self._pair.layouts(cut)[1]
            source = self._sources.setdefault(key, _Side(x, cut, with_products=True))
            target = self._targets.setdefault(cut.top, _Side(y, cut, with_products=self._with_targets))
            self._cuts[cut] = source, target, source.total.new_zeros(x.shape[-1], y.shape[-1])
            self._by_norms[cut] = [source.total.new_zeros(2, width) for width in (x.shape[-1], y.shape[-1], 2)]
        source, target, products = self._cuts[cut]
        for piece in _pieces(x, y):
            below, above = source.take(piece[0], cut), target.take(piece[1], cut)
            products.addmm_(below.T, above)
            if self._with_targets:
                norms = torch.stack([torch.linalg.vector_norm(rows, dim=1) for rows in (below, above)]).square_()
                for total, rows in zip(self._by_norms[cut], (below, above, norms.T), strict=True):
                    total.addmm_(norms, rows)

    def cka_debiased(self, cut: Cut) -> float:
        """With the unbiased HSIC of Song et al., which needs no centring. NaN if a layer has no structure."""
        if cut not in self._cuts or (n := self._cuts[cut][0].count) < 4:
            return math.nan
        (source, target, products), (*weighted, norms) = self._cuts[cut], self._by_norms[cut]
        sides = source, target

        def hsic(i: int, j: int, cross: Tensor | None) -> float:
            """Times n (n - 3). The Gram matrices K and L, of the sides i and j, are without their diagonals."""
            assert cross is not None
            s, t = sides[i].total, sides[j].total
            trace = cross.square().sum() - norms[i, j]
            through = s @ cross @ t - s @ weighted[i][j] - t @ weighted[j][i] + norms[i, j]  # 1ᵀKL1
            totals = sides[i].off_diagonal * sides[j].off_diagonal
            return float(trace - 2 * through / (n - 2) + totals / ((n - 1) * (n - 2)))

        own = [hsic(i, i, side.products) for i, side in enumerate(sides)]
        if any(value <= _NOISE * norms[i, i] for i, value in enumerate(own)):
            return math.nan
        return hsic(0, 1, products) / math.sqrt(own[0] * own[1])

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
