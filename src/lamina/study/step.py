"""Steps, their kinds, and how an id is made."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lamina.store.records import digest_of


@dataclass(frozen=True)
class Kind:
    """A kind of step. Its entry point is `run` in the module `lamina.steps.NAME`."""

    costly: bool
    """When its code changes, a cheap step reruns. A costly one is kept and shown as outdated."""
    code: tuple[str, ...]
    """The packages and modules, beside its entry point, on which its results depend."""
    revision: int = 1
    """Raise it with a fix that corrects the step's results: older ones are then redone."""
    asks_as: str | None = None
    """The key under `resources` that applies to it, if that is not its own name."""
    by_output: bool = False
    """Later steps depend on its outputs alone, so a redo from other inputs that finds the same stops here."""


_RUNS_A_MODEL = ("steps.subject", "training.rows", "tasks", "models", "data.prepared", "data.images", "data.cuts")
_MEASURES = ("steps.geometry", "measures", "activations", "data.copies", "data.prepared", "data.images")
_DECODES = ("exits.decoding", "exits.inference", "exits.prompts", *_RUNS_A_MODEL)

KINDS = {
    "prepare": Kind(costly=True, code=("data", "text", "study.plan.companions", "study.plan.hub_data"), revision=3),
    "select": Kind(costly=False, code=_MEASURES, asks_as="analyse", by_output=True),
    "train": Kind(costly=True, code=("training", "steps.torchrun", *_RUNS_A_MODEL)),
    "cache": Kind(costly=True, code=("activations", *_RUNS_A_MODEL)),
    "analyse": Kind(costly=False, code=("steps.selection", "tasks", "data.cuts", *_MEASURES)),
    "compare": Kind(costly=False, code=_MEASURES, asks_as="analyse"),
    "skip": Kind(costly=True, code=_RUNS_A_MODEL, asks_as="cache"),
    "stitch": Kind(costly=True, code=("stitching", *_RUNS_A_MODEL), revision=3),
    "exits": Kind(
        costly=False, code=("exits.rules", "exits.calibration", "exits.scored", "activations"), asks_as="analyse"
    ),
    "timing": Kind(
        costly=True, code=("exits.rules", "exits.inference", "exits.stopwatch", *_RUNS_A_MODEL), asks_as="cache"
    ),
    "generate": Kind(costly=True, code=("exits.text_quality", *_DECODES), asks_as="cache"),
    "speculate": Kind(costly=True, code=("exits.stopwatch", *_DECODES), asks_as="cache"),
    "tables": Kind(costly=False, code=("report.tables", "report.claims", "report.provenance", "data.prepared")),
    "report": Kind(costly=False, code=("report", "measures.selection", "study.titles")),
}


@dataclass(frozen=True)
class Step:
    kind: str
    id: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    """For each role, the key of the step that fills it."""

    @property
    def key(self) -> str:
        """Its folder in the store."""
        return f"{self.kind}/{self.id}"

    @property
    def slug(self) -> str:
        return self.id.rpartition("-")[0]


def make_id(words: str, content: Any) -> str:
    """A readable slug and a hash. `words` must follow from the content, and never hold a user's label."""
    slug = re.sub(r"[^a-z0-9]+", "-", words.lower())[:80].strip("-")
    return f"{slug}-{digest_of(_canonical(content))[:16]}"


def _canonical(value: Any) -> Any:
    """2 and 2.0 are one number."""
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def make_step(kind: str, words: str, settings: dict[str, Any], inputs: Mapping[str, Step]) -> Step:
    keys = {role: step.key for role, step in inputs.items()}
    return Step(kind, make_id(words, [kind, settings, keys]), settings, keys)
