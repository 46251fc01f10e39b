"""The best way to shrink a model that takes minutes on a CPU, by a count of operations."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from lamina.analyses.shrinking.rows import BATCH_ROWS
from lamina.analyses.shrinking.settings import Shrinking
from lamina.analyses.shrinking.sites import find_site
from lamina.models.network import Network

BUDGET = 45e12
"""Floating-point operations, for choosing and again for repairing: ten minutes of one core. Scoring has a third."""
_USUAL = Shrinking(keep=[1])
_TEXT_TOKENS = 32
_DISTILLED_ROWS, _SCORED_ROWS, _SCORED_TOKENS = 6_000, 1_000, 8_192
"""The fewest that are of use."""


@dataclass(frozen=True)
class Costs:
    depth: int
    block: float
    head: float
    """Both for one token."""
    row: int
    """The tokens of a usual row."""
    by_token: bool
    """Whether a sample is a token."""
    folds: bool
    """Whether the linear repair applies."""

    def best_way(self, keep: int | None, choose: str | None = None, repair: str | None = None) -> dict[str, Any]:
        """Keys of `analyses.shrinking`. Without `keep`, for a search by halving."""
        counts = range((keep or 1) + 1, self.depth + 1)
        search = sum(count * (count + 1) / 2 * self.block + (count + 1) * self.head for count in counts)
        amounts = [_USUAL.choice_tokens // part for part in (1, 2, 4)]
        tokens = next((tokens for tokens in amounts if tokens * search <= BUDGET / 5), amounts[-1])
        searches = max(tokens, 0 if self.by_token else BATCH_ROWS * self.row) * search <= BUDGET
        way: dict[str, Any] = {"choose": [choose := choose or ("greedy" if searches else "influence")]}
        way |= {"choice_tokens": tokens} if choose == "greedy" else {}
        tries = 1 if keep else math.ceil(math.log2(self.depth))
        affordable = tries * self._repairing("distil", keep or self.depth // 2) <= BUDGET
        way["repair"] = [repair := repair or ("distil" if affordable else "linear" if self.folds else "none")]
        way |= {"distil_tokens": self._distilled} if repair == "distil" else {}
        way["max_rows"] = max(self._least_scored, int(BUDGET / 3 / (2 * self._scoring(1))))
        return way | ({} if keep else {"search_to": 1})

    def can_try_all(self, repair: str) -> bool:
        """Whether a model of every depth fits in the budget."""
        scoring = self._scoring(self._least_scored)
        return sum(self._repairing(repair, keep) + scoring for keep in range(1, self.depth)) <= BUDGET

    @property
    def _distilled(self) -> int:
        return max(_USUAL.distil_tokens, _DISTILLED_ROWS * self.row)

    @property
    def _least_scored(self) -> int:
        return _SCORED_TOKENS if self.by_token else _SCORED_ROWS

    def _scoring(self, samples: int) -> float:
        return samples * (1 if self.by_token else self.row) * (self.depth * self.block + self.head)

    def _repairing(self, repair: str, keep: int) -> float:
        """A backward pass costs two forward ones."""
        if repair == "distil":
            return self._distilled * ((self.depth + 3 * keep) * self.block + 5 * self.head)
        return _USUAL.repair_tokens * (self.depth + keep) * self.block * (repair == "linear")


@torch.no_grad()
def costs_of(network: Network) -> Costs:
    """The weights' values play no part."""
    model, by_token = network.model, network.shape.traits.scores_each_token
    state = model.embed(network.example())
    return Costs(
        depth=model.depth,
        block=2 * sum(weights.numel() for block in model.blocks for weights in block.parameters()) / model.depth,
        head=2 * state.hidden.shape[-1] * model.readout(state).shape[-1] * by_token,
        row=state.positions.shape[1] if network.preprocess else _TEXT_TOKENS,
        by_token=by_token,
        folds=all(find_site(model, layer, state) for layer in range(1, model.depth + 1)),
    )
