"""The affine map that best turns the bottom's tokens into the top's (Csiszárik et al. 2021).

On a CNN's maps it is a 1 × 1 convolution.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from lamina.models.layered import State
from lamina.stitching.pair import Pair, PairedBatch

# A direction with under a millionth of the largest one's spread holds little but float32 rounding.
_RELATIVE_VARIANCE_FLOOR = 1e-12


class PointwiseMap(nn.Linear):
    """One affine map at every position of a state's `hidden`."""

    def forward(self, hidden: Tensor) -> Tensor:
        return super().forward(hidden.movedim(1, -1)).movedim(-1, 1) if hidden.ndim == 4 else super().forward(hidden)


class Regression:
    """Running sums for min ‖XW + b - Y‖², in float64. Memory does not grow with the rows."""

    def __init__(self) -> None:
        self._count = 0

    def add(self, x: Tensor, y: Tensor) -> None:
        """`[..., width of x]` and `[..., width of y]`."""
        x, y = x.flatten(0, -2).double(), y.flatten(0, -2).double()
        if not self._count:
            # Sums are taken about the first batch's means, so that a large mean cancels no digits.
            self._origin_x, self._origin_y = x.mean(dim=0), y.mean(dim=0)
            self._x, self._y = torch.zeros_like(x[0]), torch.zeros_like(y[0])
            self._xx, self._xy = x.new_zeros(x.shape[1], x.shape[1]), x.new_zeros(x.shape[1], y.shape[1])
        x, y = x - self._origin_x, y - self._origin_y
        self._count += len(x)
        self._x += x.sum(dim=0)
        self._y += y.sum(dim=0)
        self._xx += x.T @ x
        self._xy += x.T @ y

    def solve(self) -> nn.Linear:
        """Of all the best maps, the one with the least norm."""
        mean_x, mean_y = self._x / self._count, self._y / self._count
        xx, xy = self._xx - torch.outer(self._x, mean_x), self._xy - torch.outer(self._x, mean_y)
        weight = torch.linalg.pinv(xx, rtol=_RELATIVE_VARIANCE_FLOOR, hermitian=True) @ xy
        bias = mean_y + self._origin_y - (mean_x + self._origin_x) @ weight
        stitcher = PointwiseMap(len(xx), xy.shape[1], device=xx.device)
        stitcher.load_state_dict({"weight": weight.T, "bias": bias})
        return stitcher


@torch.no_grad()
def fit_least_squares(pair: Pair, batches: Iterable[PairedBatch]) -> dict[int, nn.Module]:
    """A stitcher for each layer, from one pass over the rows."""
    regressions: dict[int, Regression] = defaultdict(Regression)
    for batch in batches:
        for layer, source, target in pair.states(batch):
            regressions[layer].add(_without_padding(source), _without_padding(target))
    return {layer: regression.solve() for layer, regression in regressions.items()}


def _without_padding(state: State) -> Tensor:
    return state.positions[state.context["mask"]] if "mask" in state.context else state.positions
