"""How an analysis names the runs that it compares."""

from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator

from lamina.study.schema.base import Label, Settings, Several


class Pairs(Settings):
    """Pairs of runs that differ on one axis alone."""

    name: Label
    """What the tables and the report call this experiment."""
    vary: str
    """The axis."""
    where: dict[str, Any] = {}
    """Only runs with these values of other axes."""
    top: dict[str, Any] = {}
    """Only pairs whose top has these values. Unset, each pair is taken in both directions."""


P = TypeVar("P", bound=Pairs)


def _names_differ(experiments: list[P]) -> list[P]:
    names = [experiment.name for experiment in experiments]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two experiments are named '{repeated}'; rename one")
    return experiments


Experiments = Annotated[Several[P], AfterValidator(_names_differ)]
