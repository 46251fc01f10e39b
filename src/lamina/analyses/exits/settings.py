"""`analyses.exits`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from lamina.registry import Registry
from lamina.study.schema.base import Count, Settings, Unordered, named_in
from lamina.study.specs import ReadoutSpec

EXIT_RULES = Registry(
    "exit rule",
    {
        "confidence": "lamina.analyses.exits.rules:CONFIDENCE",
        "margin": "lamina.analyses.exits.rules:MARGIN",
        "entropy": "lamina.analyses.exits.rules:ENTROPY",
        "patience": "lamina.analyses.exits.rules:PATIENCE",
    },
)
KEPT_BEST = (
    "the validation rows also chose the weights (`keep: best`), so risk bounds calibrated on them may be a little "
    "optimistic; `keep: last` makes the promise exact"
)
Probability = Annotated[float, Field(gt=0, lt=1)]
CHOICE_DISAGREEMENT = 0.01
"""Without risk bounds, the findings are about a threshold that aims to change at most this share of predictions."""


class Timing(Settings):
    """Real batched inference with exits, against the full model on the same batches."""

    batch_size: Count = 64
    """Rows in one batch."""
    max_rows: Count = 512
    """At most this many of the reported rows are timed: a stratified subset."""


class Exits(Settings):
    """Accuracy against depth when each sample leaves as soon as the readout is sure of it."""

    rules: Annotated[Unordered[Annotated[str, named_in(EXIT_RULES)]], Field(min_length=1)] = [
        "confidence",
        "entropy",
        "margin",
        "patience",
    ]
    """What counts as sure. The thresholds that are tried run from 0.99999 to 0 for `confidence` and `margin`, from
    0.0001 to 13 nats for `entropy`, and from the depth to 1 for `patience`."""
    risk_bounds: Unordered[Probability] = []
    """For each, a threshold is found on validation rows that changes at most this share of the predictions."""
    delta: Probability = 0.1
    """The chance that a risk bound does not hold."""
    equal_cost: Annotated[str, named_in(EXIT_RULES)] | None = None
    """A rule by which to compare runs at equal cost. `layers` gains `exit_accuracy`, which claims can read: at layer l,
    the accuracy when samples leave after l layers on average. It lies on the line between the two thresholds nearest
    to that cost, as if each sample drew one of them. No label has a part in choosing them."""
    timing: Annotated[Timing | Literal[False], BeforeValidator(lambda value: {} if value is True else value)] = Timing()
    """How `speedup_measured` is measured; false for no timing. Every calibrated threshold is timed. A rule that has
    none is timed at its loosest threshold with a disagreement of at most 0.05."""


class ExitsSpec(Exits):
    split: str
    uncalibrated: str | None = None
    """Why there are no calibration rows."""
    kept_best: bool = False


class TimingSpec(ReadoutSpec):
    options: Timing
