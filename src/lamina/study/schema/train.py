"""`run.train`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from lamina.registry import AUGMENTATIONS, OBJECTIVES, WEIGHTINGS
from lamina.study.schema.base import Count, Positive, Settings, Share, Unordered, named_in


class Train(Settings):
    """How a run is trained. Give one of `epochs` and `steps`."""

    objective: Annotated[str, named_in(OBJECTIVES)] = "standard"
    """`standard` fits the last layer; `aligned` fits every layer through the one shared classifier."""
    weighting: Annotated[str, named_in(WEIGHTINGS)] = "linear"
    """The layers' weights in the aligned loss. No effect on `standard`."""
    epochs: Count | None = None
    """Passes over the training rows; 10 if neither this nor `steps` is given."""
    steps: Count | None = None
    """Optimiser steps."""
    batch_size: Count = 64
    """Rows in one step."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """SGD has momentum 0.9."""
    lr: Positive = 1e-3
    """The peak learning rate."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    """Applied to weight matrices, not to biases, norms or learnt tokens."""
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    """How the rate falls after the warm-up."""
    warmup: Share = 0.1
    """The share of steps over which the rate rises from zero."""
    clip: Positive | None = 1.0
    """The largest gradient norm; null for no clipping."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the forward pass; weights stay float32. `auto` is bfloat16 on a GPU that has it, and float32 elsewhere."""
    augment: Unordered[Annotated[str, named_in(AUGMENTATIONS)]] = []
    """Random changes to training images."""

    @model_validator(mode="before")
    @classmethod
    def _ten_epochs_unless_told(cls, values: Any) -> Any:
        untold = isinstance(values, dict) and values.get("epochs") is None and values.get("steps") is None
        return values | {"epochs": 10} if untold else values

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError("give `epochs` or `steps`, not both; set the other to null")
        return self

    def unused(self) -> set[str]:
        return {"weighting"} if self.objective == "standard" else set()
