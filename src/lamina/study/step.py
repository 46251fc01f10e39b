"""Steps, their kinds, and how an id is made."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from lamina.registry import Code
from lamina.store.records import digest_of
from lamina.study.schema.base import S, Settings


@dataclass(frozen=True)
class Kind:
    """A kind of step."""

    summary: str
    """One sentence on what it does."""
    entry: Code
    """The function that does the work. It is given a `Job`."""
    runs_model: bool = False
    """If true, it goes to a cluster even where the study asks for no resources."""
    costly: bool = False
    """When its code changes, a cheap step reruns. A costly one is kept and shown as outdated."""
    revision: int = 1
    """Raise it with a fix that corrects the step's results: older ones are then redone."""
    asks_as: str | None = None
    """The key under `resources` that applies to it, if that is not its own name."""
    by_output: bool = False
    """Later steps depend on its outputs alone, so a redo from other inputs that finds the same stops here."""
    on_demand: bool = False
    """It is no step's input, and only saves time for those that wait for it. So it runs only before one of them."""


KINDS = {
    "prepare": Kind(
        "Read one split of a data set into the prepared form.", "lamina.steps.prepare:run", costly=True, revision=3
    ),
    "tokenise": Kind(
        "Store the tokens of one split of running text, for one model's tokenizer.",
        "lamina.steps.tokenise:run",
        runs_model=True,
        asks_as="prepare",
        on_demand=True,
    ),
    "select": Kind(
        "Find the layer that a training calls `best`.", "lamina.steps.select:run", asks_as="analyse", by_output=True
    ),
    "train": Kind("Train one run.", "lamina.steps.train:run", runs_model=True, costly=True),
    "cache": Kind(
        "Store one network's features at every layer, on one split.",
        "lamina.steps.cache:run",
        runs_model=True,
        costly=True,
    ),
    "analyse": Kind("Compute all the small analyses of one run.", "lamina.steps.analyse:run"),
    "tables": Kind("Gather the rows of a study's steps.", "lamina.steps.tables:run"),
    "report": Kind("Draw the figures, and write the page.", "lamina.steps.report:run"),
}
"""Those that every study has. Analyses bring the rest."""

TABLES: dict[str, dict[str, type]] = {
    "layers": {"run": str, "split": str, "layer": int, "metric": str, "value": float, "low": float, "high": float},
    "preprocessing": {"run": str, "preprocessing": str},
    "training": {"run": str, "step": int, "metric": str, "value": float},
    **{name: {} for name in ("runs", "claims", "data", "settings", "steps", "notices")},
    **{name: {} for name in ("ablation", "ablation_best", "ablation_settings")},
}
"""Likewise. Those without columns here are not simply gathered from steps' rows."""


@dataclass(frozen=True)
class Step:
    kind: str
    id: str
    settings: dict[str, Any]
    """The stored form of its spec."""
    inputs: dict[str, str]
    """For each role, the key of the step that fills it."""
    uses: Annotated[frozenset[str], Field(exclude=True)] = field(default=frozenset(), compare=False)
    """As in `Settings.uses`, also of its inputs. Only the planner knows them."""
    cut_to: int | None = field(default=None, kw_only=True)
    """In a smoke test, the rows that its spec is cut down to."""
    sources: Annotated[Sequence[Any], Field(exclude=True)] = field(default=(), compare=False, repr=False)
    """The steps in `inputs`. Likewise."""

    @property
    def key(self) -> str:
        """Its folder in the store."""
        return f"{self.kind}/{self.id}"

    @property
    def slug(self) -> str:
        return self.id.rpartition("-")[0]

    def spec(self, schema: type[S]) -> S:
        """Several analyses may have keys in one step's settings, and each reads its own."""
        spec = schema.model_validate({key: value for key, value in self.settings.items() if key in schema.model_fields})
        return spec.cut_down(self.cut_to) if self.cut_to else spec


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


def make_step(
    kind: str, words: str, spec: Settings | Iterable[Settings], inputs: Mapping[str, Step], **more: Any
) -> Step:
    specs = [spec] if isinstance(spec, Settings) else list(spec)
    settings = {key: value for one in specs for key, value in one.identity().items()} | more
    keys = {role: step.key for role, step in inputs.items()}
    uses = frozenset[str]().union(*(one.uses() for one in specs), *(step.uses for step in inputs.values()))
    return Step(kind, make_id(words, [kind, settings, keys]), settings, keys, uses, tuple(inputs.values()))
