"""What each step asks of the machine."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from lamina.errors import InputError
from lamina.study.load import Study
from lamina.study.matching import check_conditions
from lamina.study.plan.runs import PlannedRun
from lamina.study.step import KINDS


@dataclass(frozen=True)
class Need:
    """None leaves the matter to lamina or to the site's profile."""

    gpus: int | None = None
    threads: int | None = None
    memory: int | None = None
    """Megabytes."""
    time: int | None = None
    """Minutes."""
    processes: int | None = None
    checkpoint: float | None = None
    """Seconds."""
    compile: bool | None = None

    def covering(self, other: "Need") -> "Need":
        """For a step that several runs share: the larger of each."""
        if other == self:
            return self
        pairs: Iterable[tuple[Any, Any]] = zip(asdict(self).values(), asdict(other).values(), strict=True)
        return Need(*(max((value for value in pair if value is not None), default=None) for pair in pairs))


def need_of(study: Study, run: PlannedRun, kind: str) -> Need:
    resources = study.file.resources
    layers = [resources, *(override for override in resources.overrides if run.matches(override.where))]
    return Need(
        **{
            key: value
            for layer in layers
            for key, value in getattr(layer, KINDS[kind].asks_as or kind)
            if value is not None
        }
    )


def check_overrides(study: Study) -> None:
    for position, override in enumerate(study.file.resources.overrides):

        def refuse(axis: str, problem: str, position: int = position) -> InputError:
            return study.document.error(("resources", "overrides", position, "where", axis), problem)

        check_conditions(override.where, study.levels, refuse)
