"""When a sample leaves. The sweep over a cache and real inference both ask these, so they cannot disagree."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.analyses.exits.settings import EXIT_RULES

Scores = Mapping[str, NDArray[Any]]
"""`prediction`, `confidence`, `margin` and `entropy`, each `[layers, samples]`, from layer 1."""

# Learn then Test needs the candidates fixed before any row is seen, so none of them depends on data.
_PROBABILITIES = (0.99999, 0.9999, 0.9995, 0.999, 0.998, 0.997, 0.995, 0.993, *(n / 100 for n in range(99, -1, -1)))
_NATS = tuple(float(f"{10 ** (step / 24):.2g}") for step in range(-96, 28))


@dataclass(frozen=True)
class Rule:
    signal: Callable[[Scores], NDArray[Any]]
    """`[layers, samples]`. A layer's value may depend on earlier layers, never on later ones."""
    thresholds: Callable[[int], Sequence[float]]
    """For a network of this depth, from the strictest to the loosest."""
    passes: Callable[[NDArray[Any], np.float64], NDArray[np.bool_]] = np.greater_equal


def streak(scores: Scores) -> NDArray[np.int64]:
    """For how many layers running the prediction has been the same."""
    predictions = scores["prediction"]
    layers = np.arange(len(predictions))[:, None]
    changed = np.diff(predictions, axis=0, prepend=predictions[:1]) != 0
    return np.asarray(layers - np.maximum.accumulate(layers * changed, axis=0) + 1)


CONFIDENCE = Rule(lambda scores: scores["confidence"], lambda depth: _PROBABILITIES)
MARGIN = Rule(lambda scores: scores["margin"], lambda depth: _PROBABILITIES)
ENTROPY = Rule(lambda scores: scores["entropy"], lambda depth: _NATS, np.less_equal)
PATIENCE = Rule(streak, lambda depth: range(depth, 0, -1))


@dataclass(frozen=True)
class Policy:
    rule: str
    threshold: float

    def leaves(self, scores: Scores) -> NDArray[np.bool_]:
        """`[layers, samples]`: whether a sample that reached the layer would leave there."""
        rule: Rule = EXIT_RULES.load(self.rule)
        # NumPy would round a plain float to the scores' float32.
        return rule.passes(rule.signal(scores), np.float64(self.threshold))

    def exit_layers(self, scores: Scores) -> NDArray[np.int64]:
        """`[samples]`, counting from 1. A sample that never passes leaves at the last layer."""
        leaves = self.leaves(scores)
        leaves[-1] = True
        return np.asarray(leaves.argmax(axis=0) + 1)


def candidates(rule: str, depth: int) -> list[Policy]:
    """From the strictest to the loosest."""
    return [Policy(rule, float(threshold)) for threshold in EXIT_RULES.load(rule).thresholds(depth)]
