"""`analyses.generation` and `analyses.speculation`."""

from typing import Annotated, Any

from pydantic import Field

from lamina.study.schema.base import Count, Label, Natural, Settings, Unordered
from lamina.study.specs import ReadoutSpec

Layers = Annotated[Unordered[Count], Field(min_length=1)]


class Prompts(Settings):
    """The held-out text that a language model continues."""

    prompts: Count = 32
    """How many stretches of the text are continued."""
    prefix: Count = 32
    """Tokens that the model is given of each."""
    length: Annotated[Count, Field(ge=4)] = 128
    """Tokens that it adds."""

    def smoke(self, rows: int) -> dict[str, Any]:
        return {"length": min(self.length, 8), "prompts": min(self.prompts, rows // 4)}


class Generation(Prompts):
    """Text sampled from a language model's layers, with its perplexity, diversity and coherence."""

    layers: Layers | None = None
    """The layers to sample from. Unset: all."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.95
    """Each token is drawn from the likeliest ones that together have this probability. An end-of-text token ends
    nothing."""
    seed: Natural = 0
    """Decides the draws."""
    embedder: Label | None = "sentence-transformers/all-MiniLM-L6-v2"
    """The text encoder that scores coherence: a Hub id, `id@revision` or a folder; null for no coherence."""


class Speculation(Prompts):
    """Greedy decoding in which a language model's first layers draft tokens and the rest verify them."""

    prompts: Count = 4
    """How many stretches of the text are continued."""
    layers: Layers | None = None
    """The layers to draft from. Unset: the one at half depth."""
    draft: Count = 4
    """Tokens drafted before each verification."""


class GenerateSpec(ReadoutSpec):
    options: Generation
    embedder: dict[str, str] | None
    """The digest of its `folder`, or its `hub` name and `commit`."""


class SpeculateSpec(ReadoutSpec):
    options: Speculation
