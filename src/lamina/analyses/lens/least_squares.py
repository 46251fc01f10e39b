"""Translators from running moments of each inner layer X and the last layer Y."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

_RIDGES = (1e-4, 1e-2, 1e-1, 1.0)
"""As shares of a layer's mean variance. They pull a translator towards the identity."""


class Translator(NamedTuple):
    """x ↦ (x − origin) weight + centre."""

    origin: Tensor
    weight: Tensor
    centre: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return torch.addmm(self.centre, features - self.origin, self.weight)


class Moments:
    """Of one layer, in float64.

    GPT-2's first positions have thirty times the usual norm, and would decide a plain fit. So a sample with more than
    the usual norm counts as if it had that norm. Where the head ignores the scale, Y is given the norm of X, or the fit
    would be spent on predicting norms.
    """

    def __init__(self, first: Tensor, *, rescale: bool) -> None:
        self._rescale, self._usual = rescale, first.double().norm(dim=1).median().clamp(min=1e-30)
        self._count, width = 0.0, first.shape[1]
        self._x, self._y, self._yy = first.new_zeros(3, width, dtype=torch.float64)
        self._xx, self._xy = first.new_zeros(2, width, width, dtype=torch.float64)

    def add(self, x: Tensor, y: Tensor) -> None:
        x, y = x.double(), y.double()
        norms = x.norm(dim=1, keepdim=True)
        y = torch.nn.functional.normalize(y) * norms if self._rescale else y
        weights = (self._usual / norms).clamp(max=1).square()
        weighted = weights * x
        self._count += float(weights.sum())
        self._x += weighted.sum(dim=0)
        self._y += (weights * y).sum(dim=0)
        self._yy += (weights * y.square()).sum(dim=0)
        self._xx.addmm_(weighted.T, x)
        self._xy.addmm_(weighted.T, y)

    def solved(self) -> "Regression":
        x, y, yy, xx, xy = (total / self._count for total in (self._x, self._y, self._yy, self._xx, self._xy))
        return Regression(x, y, xx - x.outer(x), xy - x.outer(y), yy - y.square())


class Regression:
    """Given the two means, the covariances, and the variance of each column of Y."""

    def __init__(self, x: Tensor, y: Tensor, xx: Tensor, xy: Tensor, yy: Tensor) -> None:
        self._x, self._y, self._xx, self._xy, self._yy = x, y, xx, xy, yy
        self._variances, self._directions = torch.linalg.eigh(xx)

    def whitening(self, ridge: float) -> Tensor:
        """W, with W Wᵀ = (XᵀX + ridge)⁻¹. What varies by less than float32's rounding counts as constant."""
        floor = 1e-12 * self._x.square().mean() + 1e-30
        variances = self._variances.clamp(min=0)
        return torch.div(self._directions, (variances + ridge * variances.mean() + floor).sqrt())

    def translators(self) -> Iterator[Translator]:
        """The identity, which gives the plain readout, and then the solution for each ridge."""
        origin, identity = self._x.float(), torch.eye(len(self._x), device=self._x.device)
        yield Translator(origin, identity, origin)
        for white in map(self.whitening, _RIDGES):
            change = white @ (white.T @ (self._xy - self._xx))
            yield Translator(origin, identity + change.float(), self._y.float())

    def residuals(self, translator: Translator) -> Tensor:
        """The standard deviation of its error in each column."""
        weight = translator.weight.double()
        return (self._yy + (weight * (self._xx @ weight - 2 * self._xy)).sum(dim=0)).clamp(min=0).sqrt().float()
