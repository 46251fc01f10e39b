"""The layers' weights λ_1 … λ_L in the aligned loss, and how they change from step to step. They sum to one."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.errors import InputError
from lamina.registry import WEIGHTINGS
from lamina.study.schema.train import Train


def linear(depth: int) -> list[float]:
    """λ_l = 2l / (L(L + 1))."""
    return [2 * layer / (depth * (depth + 1)) for layer in range(1, depth + 1)]


def uniform(depth: int) -> list[float]:
    """λ_l = 1 / L."""
    return [1 / depth] * depth


def power(depth: int, steepness: float) -> list[float]:
    """λ_l ∝ l^steepness."""
    return _summing_to_one([(layer / depth) ** steepness for layer in range(1, depth + 1)])


def exponential(depth: int, steepness: float) -> list[float]:
    """λ_l ∝ steepness^l."""
    heaviest = depth if steepness > 1 else 1
    return _summing_to_one([steepness ** (layer - heaviest) for layer in range(1, depth + 1)])


def layer_weights(settings: Train, depth: int) -> list[float]:
    """What `weighting` asks for."""
    weighting = settings.weighting
    if isinstance(weighting, str):
        options = () if "steepness" in settings.unused() else (settings.steepness,)
        return _checked(WEIGHTINGS.load(weighting)(depth, *options), weighting.partition("@")[0], depth)
    if len(weighting) != depth:
        problem = f"`train.weighting` lists {len(weighting)} weights, and the model has {depth} layers"
        raise InputError(f"{problem}; give one for each layer")
    return _summing_to_one(weighting)


def weights_at(step: int, steps: int, weights: Sequence[float], settings: Train) -> list[float]:
    """Alternation, `last_share` and `ramp` all move weight from the inner layers to the last. Steps count from 0."""
    kept = (1 - settings.last_share) * {None: 1.0, "up": (step + 1) / steps, "down": 1 - step / steps}[settings.ramp]
    if settings.objective == "alternating" and step % 2 == 0:
        kept = 0.0
    return [*(kept * weight for weight in weights[:-1]), kept * weights[-1] + (1 - kept)]


def _summing_to_one(weights: Sequence[float]) -> list[float]:
    return [weight / math.fsum(weights) for weight in weights]


def _checked(given: Any, name: str, depth: int) -> list[float]:
    with contextlib.suppress(TypeError, ValueError):
        weights = np.asarray(given, dtype=np.float64)
        if weights.shape == (depth,) and (weights >= 0).all() and abs(weights.sum() - 1) <= 1e-5:
            return [float(weight) for weight in weights]
    cure = f"it must give {depth} numbers, one for each layer, that are not negative and sum to 1"
    raise InputError(f"the weighting '{name}' gave {given!r}; {cure}")
