"""`analyses.depth` and `analyses.profile`."""

from typing import Annotated

from pydantic import Field

from lamina.registry import LAYER_MEASURES
from lamina.study.schema.base import Settings, Share, Unordered, named_in
from lamina.study.specs import Scoring


class Depth(Settings):
    """How deep the task needs the network to be. Where tags mark entities, F1 takes the place of accuracy."""

    epsilon: Share = 0.1
    """`effective_depth` is the first layer with accuracy at least 1 - epsilon, or else the last layer."""
    tolerance: Share = 0.01
    """`effective_depth_relative` is the first layer whose accuracy is within this of the last layer's."""


class Profile(Settings):
    """Measures of each layer on its own, or against the layer before."""

    measures: Annotated[Unordered[Annotated[str, named_in(LAYER_MEASURES)]], Field(min_length=1)] = [
        "angular_distance",
        "block_influence",
        "effective_rank",
        "line_distance",
        "matrix_entropy",
        "update_size",
    ]
    """The measures to compute."""


class LayersSpec(Scoring):
    depth: Depth
    profile: Profile | None = None
