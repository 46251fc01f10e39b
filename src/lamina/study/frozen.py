"""A plan frozen in a file, so that an edit to the study changes no job that is already queued."""

import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from lamina.errors import InputError
from lamina.store.layout import Results
from lamina.store.records import write_atomically
from lamina.study.plan.build import Plan
from lamina.study.state import Status, stored_status
from lamina.study.step import Step

PLAN_VARIABLE = "LAMINA_PLAN"
"""Holds the path of the frozen plan, and reaches jobs through their environment."""


@dataclass(frozen=True)
class FrozenPlan:
    launch: str
    origin: Path
    """The launcher's working folder."""
    results: Results
    plan: Plan
    statuses: dict[str, Status]
    """As they were at the launch."""
    results_as: str = ""
    """The results folder as the user spelt it, since Snakemake matches files by their spelling."""

    @property
    def todo(self) -> list[str]:
        return [key for key, status in self.statuses.items() if status.state == "todo"]

    def stored(self, step: Step, *, to_read: bool = True) -> Status:
        """What the store says of a step now."""
        return stored_status(self.plan, step, self.results, to_read=to_read)

    def save(self, path: Path) -> None:
        write_atomically(path, TypeAdapter(FrozenPlan).dump_json(self))

    @classmethod
    def load(cls, path: Path) -> "FrozenPlan":
        return TypeAdapter(cls).validate_json(path.read_bytes())


def inherited_plan() -> FrozenPlan:
    if PLAN_VARIABLE not in os.environ:
        raise InputError(
            f"{PLAN_VARIABLE} is not set: start jobs with `lamina run`, and let them inherit its environment"
        )
    return FrozenPlan.load(Path(os.environ[PLAN_VARIABLE]))
