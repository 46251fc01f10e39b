"""`analyses.shrinking`, and the specs of its steps."""

from typing import Annotated, Any, Literal

from pydantic import Field

from lamina.study.schema.base import Count, Positive, Settings, Spec, Unordered
from lamina.study.specs import SubjectSpec

Choice = Literal["top", "influence", "span", "greedy"]
Repair = Literal["none", "linear", "distil"]
AGREEMENT = "agreement"
"""The metric of a model that makes no prediction: the mean cosine of its embeddings to the full model's."""
_SMOKE_TOKENS = 256


class Shrinking(Settings):
    """Models with fewer blocks, one for each `keep`, `choose` and `repair`. See [shrinking.md](shrinking.md)."""

    keep: Annotated[Unordered[Count], Field(min_length=1)]
    """How many blocks remain."""
    choose: Annotated[Unordered[Choice], Field(min_length=1)] = ["greedy"]
    """How they are chosen."""
    repair: Annotated[Unordered[Repair], Field(min_length=1)] = ["linear"]
    """How they make up for the others."""
    choice_tokens: Count = 2_048
    """About this many tokens or patches of the training rows choose the blocks, and at least 32 rows."""
    repair_tokens: Count = 16_384
    """Likewise for the linear repair."""
    distil_tokens: Count = 200_000
    """Likewise for distillation, which passes over the rows at most 10 times."""
    lr: Positive = 1e-4
    """Its highest learning rate."""
    search_to: Count | None = None
    """`greedy` goes on to this many blocks, so that a later addition to `keep` redoes nothing. Unset: its least."""
    max_rows: Count | None = None
    """The most rows, or tokens of a language model, that a model is scored on. Unset: as under `run.cache`."""


class ChoiceSpec(Spec):
    subject: SubjectSpec
    choose: Choice
    tokens: int
    fewest: int = 1
    """A greedy search stops at this many blocks."""

    def smoke(self, rows: int) -> dict[str, Any]:
        return {"tokens": min(self.tokens, _SMOKE_TOKENS)}


class Distillation(Spec):
    tokens: int
    lr: float

    def smoke(self, rows: int) -> dict[str, Any]:
        return {"tokens": min(self.tokens, _SMOKE_TOKENS)}


class ShrinkSpec(Spec):
    subject: SubjectSpec
    keep: int
    tokens: int = 0
    """With none, nothing is repaired."""
    distillation: Distillation | None = None

    def smoke(self, rows: int) -> dict[str, Any]:
        return {"tokens": min(self.tokens, _SMOKE_TOKENS)}


class AssessSpec(Spec):
    subject: SubjectSpec
    name: str
    """Under which MLflow shows the score."""
    max_rows: int | None
    skip_first: int = 0

    def smoke(self, rows: int) -> dict[str, Any]:
        return {"max_rows": min(self.max_rows or _SMOKE_TOKENS, _SMOKE_TOKENS)}
