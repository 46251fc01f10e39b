"""`analyses.stitching`."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from lamina.registry import Registry
from lamina.study.schema.base import SMOKE_STEPS, Count, Positive, Settings, Spec, Unordered, named_in
from lamina.study.schema.pairs import Pairs
from lamina.study.schema.train import WHOLE, RowChoice
from lamina.study.specs import SubjectSpec

FITS = Registry(
    "fit",
    {
        "least-squares": "lamina.analyses.stitching.least_squares:fit_least_squares",
        "task": "lamina.analyses.stitching.task_loss:fit_task",
        "fine-tune": "lamina.analyses.stitching.task_loss:fit_fine_tune",
        "retrain": "lamina.analyses.stitching.task_loss:fit_retrain",
    },
)
CLOSED_FORM, AFRESH = "least-squares", "retrain"
DESCENT_KEYS = ("kernel", "epochs", "steps", "batch_size", "lr")
"""The settings that only the other fits read."""


def _odd(side: int) -> int:
    if side % 2 == 0:
        raise ValueError(f"a kernel needs a centre, so its side must be odd, not {side}")
    return side


class StitchOptions(Settings):
    """What one `stitch` step depends on, beside its pair, its fit and its kernel."""

    cuts: Literal["matched", "all"] = "matched"
    """`matched` joins layers at the same share of the depth; `all`, each layer of the bottom to each of the top."""
    layers: Annotated[Unordered[Count], Field(min_length=1)] | None = None
    """Cut only after these layers of the top, and the bottom's that match them. `fine-tune` and `retrain` hold a
    copy of the top's upper layers for each cut, so name few for a large model."""
    max_rows: Count | None = 10_000
    """The stitcher is fitted on at most this many `fit_rows`, which for a language model are windows; null for all."""
    epochs: Count = 3
    """Passes over those rows by every fit but `least-squares`."""
    steps: Count | None = None
    """Their optimiser steps, in place of `epochs`."""
    batch_size: Annotated[Count, Field(ge=2)] = 64
    """Rows in one of their steps."""
    lr: Positive = 1e-3
    """Their first learning rate, which falls to zero along a cosine."""

    def smoke(self, rows: int) -> dict[str, Any]:
        return {"steps": SMOKE_STEPS}


class Stitching(StitchOptions, Pairs):
    """One run's first layers feed another's remaining ones, through a fitted map."""

    fit: Annotated[Unordered[Annotated[str, named_in(FITS)]], Field(min_length=1)] = ["least-squares"]
    """`least-squares` matches the top's activations; `task` goes on to lower its loss; `fine-tune` also trains it.
    `retrain` trains the top's layers above the cut from random weights, which is what Bansal et al. call fine-tuning.
    It keeps the stitcher, so that any two shapes fit, and needs enough `epochs` to learn the task."""
    kernel: Annotated[Unordered[Annotated[Count, AfterValidator(_odd)]], Field(min_length=1)] = [1]
    """The side of the convolution before a CNN top, for all but `least-squares`. Each one listed is fitted. A
    larger kernel starts from the least-squares map at its centre."""
    bottom_seed: Literal["same", "next", "other"] = "other"
    """`other` pairs runs of two seeds where the study has them, `next` insists on the next, and `same` keeps to one."""
    fit_rows: Literal["all", "top"] = "top"
    """The rows and labels that the top was trained on, or its whole training split with the true labels."""
    controls: Unordered[Literal["self", "random"]] = ["random", "self"]
    """`self` stitches the top to itself; `random` takes an untrained network of the bottom's architecture. timm starts
    a ResNet's residual branches at zero, so its `random` control is little more than the stem and the shortcuts."""
    both_directions: bool = False
    """Also stitch each pair with bottom and top swapped."""
    tolerance: Annotated[float, Field(ge=0)] = 0.05
    """A pair is connected if no matched cut has a penalty above this: a share from 0 to 1, or nats."""

    def unused(self) -> set[str]:
        return set(DESCENT_KEYS) if self.fit == [CLOSED_FORM] else set()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.steps and "epochs" in self.model_fields_set:
            raise ValueError("give `epochs` or `steps`, not both")
        if self.fit == [CLOSED_FORM] and self.kernel != [1]:
            raise ValueError("least squares maps each position alone; for a larger `kernel`, add `task` to `fit`")
        return self


class StitchSpec(Spec):
    bottom: SubjectSpec
    top: SubjectSpec
    fit: str
    options: StitchOptions
    kernel: int | None = None
    top_rows: RowChoice = WHOLE
    """The settings that pick the rows and labels that the stitcher is fitted on."""
    seen: list[RowChoice] = []
    """For each input `seen_N`, those that pick the rows that either network was trained on."""
    fresh: SubjectSpec | None = None
    """The top with random weights, for `retrain`."""
