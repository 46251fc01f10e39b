"""How an analysis names the runs that it compares."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, model_validator

from lamina.study.schema.base import Label, Settings, Several


class Pairs(Settings):
    """Pairs of runs: those that differ on the axis `vary` alone, or those that `bottom` and `top` name."""

    name: Label
    """What the tables and the report call this experiment."""
    vary: str | None = None
    """The axis. Unset, `bottom` and `top` name the runs, which agree on every axis that neither names."""
    where: dict[str, Any] = {}
    """Only runs with these values of other axes."""
    bottom: dict[str, Any] = {}
    """Only pairs whose bottom has these values."""
    top: dict[str, Any] = {}
    """Only pairs whose top has these values. Without this and `bottom`, each pair is taken in both directions."""
    bottom_seed: Literal["same", "next", "other"] = "same"
    """`same` pairs runs of one seed, `other` of two seeds where the study has them, and `next` insists on the next."""

    @model_validator(mode="after")
    def _names_runs(self) -> Self:
        if self.vary is None and not (self.bottom and self.top):
            raise ValueError("give `vary`, the axis on which a pair differs, or name its runs with `bottom` and `top`")
        return self


P = TypeVar("P", bound=Pairs)


def _names_differ(experiments: list[P]) -> list[P]:
    names = [experiment.name for experiment in experiments]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two experiments are named '{repeated}'; rename one")
    return experiments


Experiments = Annotated[Several[P], AfterValidator(_names_differ)]
