"""What a cache says of each sample at each layer, and what an exit policy would make of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.activations.about import about_cache
from lamina.activations.scores import read_sample_ids, read_scores
from lamina.analyses.exits.rules import Policy, Scores
from lamina.errors import InputError
from lamina.registry import traits_of


@dataclass(frozen=True)
class Scored:
    scores: Scores
    labels: NDArray[Any]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def depth(self) -> int:
        return len(self.scores["prediction"])

    def take(self, samples: NDArray[np.int64]) -> "Scored":
        return Scored({name: values[:, samples] for name, values in self.scores.items()}, self.labels[samples])

    def disagreements(self, policy: Policy) -> int:
        """How many predictions differ from the last layer's."""
        return int((self.at(policy.exit_layers(self.scores)) != self.scores["prediction"][-1]).sum())

    def outcome(self, policy: Policy | None) -> dict[str, float]:
        """With no policy, every sample goes through every layer."""
        layers = policy.exit_layers(self.scores) if policy else np.full(len(self), self.depth)
        predictions = self.at(layers)
        return {
            "accuracy": float((predictions == self.labels).mean()),
            "disagreement": float((predictions != self.scores["prediction"][-1]).mean()),
            "mean_layer": float(layers.mean()),
            "speedup_layers": float(self.depth / layers.mean()),
        }

    def at(self, layers: NDArray[np.int64]) -> NDArray[Any]:
        """Each sample's prediction at its own layer."""
        return np.asarray(self.scores["prediction"][layers - 1, np.arange(len(self))])


def read_scored(cache: Path) -> Scored:
    if (stored := read_scores(cache)) is None:
        raise InputError("early exit needs a trained head, and the model has none; train it, or leave this run out")
    scored = Scored(*stored)
    if scored.depth != about_cache(cache)["depth"]:
        raise InputError("early exit needs a readout at every layer, and this model's fits the last alone")
    return scored


def read_independent(cache: Path) -> Scored:
    """The samples that may count as independent: every row, or one token of each of a language model's windows."""
    scored = read_scored(cache)
    if not traits_of(about_cache(cache)["task"]).predicts_next_token:
        return scored
    return scored.take(one_of_each_window(read_sample_ids(cache)))


def one_of_each_window(sample_ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """A place drawn evenly from each window. Its last token predicts nothing, so the ids skip between two windows."""
    starts = np.flatnonzero(np.diff(sample_ids, prepend=-2) > 1)
    return np.random.default_rng(0).integers(starts, [*starts[1:], len(sample_ids)])
