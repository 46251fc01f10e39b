"""What one MLflow run should hold. Imports no mlflow."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lamina.store.journal import Point
from lamina.store.records import digest_of

FORM = 2
"""Raise it when runs are to hold something else: all are then written again."""
WEIGHTS = "lamina.weights"
"""The tag of a logged model that holds the path of its folder in the store."""
TEXT_LIMIT = 5_000


@dataclass(frozen=True)
class Rows:
    """One split of a data set."""

    name: str
    split: str
    digest: str
    count: int
    folder: str
    """Within the results folder."""


@dataclass(frozen=True)
class Weights:
    name: str
    folder: Path
    within_results: str
    files: dict[str, str]
    """The SHA-256 of each."""

    @property
    def digest(self) -> str:
        return digest_of(self.files)[:16]


@dataclass(frozen=True)
class Node:
    key: str
    """Unique in its experiment, and kept in a tag, because MLflow's run ids cannot be chosen."""
    name: str
    status: str
    started: float
    seconds: float
    """At work."""
    params: dict[str, Any]
    tags: dict[str, str]
    points: Sequence[Point] = ()
    summary: Sequence[tuple[str, Point]] = ()
    """Further points, each with its split. They belong to the run's model too."""
    usage: Sequence[Point] = ()
    description: str = ""
    data: Sequence[Rows] = ()
    weights: Weights | None = None
    artifacts: Mapping[str, Path | Callable[[], str]] = field(default_factory=dict)
    """Each is a file, or gives a text."""
    children: Sequence["Node"] = ()

    @property
    def signature(self) -> str:
        """Changes when the run needs writing. Journals only grow, so attempts and counts stand for the points."""
        counts = [len(part) for part in (self.points, self.summary, self.usage, self.data, self.artifacts)]
        sources = [(child.params["attempt"], child.status) for child in self.children]
        words = [self.name, self.status, self.description, self.weights and str(self.weights.folder)]
        return digest_of([FORM, words, self.params, self.tags, counts, sources])[:16]


def as_key(key: str) -> str:
    """MLflow takes few characters in a key, and wants it to be a plain relative path."""
    return re.sub(r"[^\w\-.:/ ]|^[./]|(?<=/)[./]|/$", "_", key)[:250]


def as_text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:TEXT_LIMIT]


def millis(seconds: float) -> int:
    return round(seconds * 1000)
