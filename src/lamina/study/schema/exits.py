"""`analyses.exits`, `analyses.generation` and `analyses.speculation`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from lamina.registry import EXIT_RULES
from lamina.study.schema.base import Count, Label, Natural, Settings, Unordered, named_in

Probability = Annotated[float, Field(gt=0, lt=1)]
Layers = Annotated[Unordered[Count], Field(min_length=1)]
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
    """What counts as sure."""
    risk_bounds: Unordered[Probability] = []
    """For each, a threshold is found on validation rows that changes at most this share of the predictions."""
    delta: Probability = 0.1
    """The chance that a risk bound does not hold."""
    timing: Annotated[Timing | Literal[False], BeforeValidator(lambda value: {} if value is True else value)] = Timing()
    """How `speedup_measured` is measured; false for no timing."""


class Prompts(Settings):
    """The held-out text that a language model continues."""

    prompts: Count = 32
    """How many stretches of the text are continued."""
    prefix: Count = 32
    """Tokens that the model is given of each."""
    length: Annotated[Count, Field(ge=4)] = 128
    """Tokens that it adds."""


class Generation(Prompts):
    """Text sampled from a language model's layers, with its perplexity, diversity and coherence."""

    layers: Layers | None = None
    """The layers to sample from. Unset: all."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.95
    """Each token is drawn from the likeliest ones that together have this probability."""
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
