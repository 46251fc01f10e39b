"""Claims about the pairs of an experiment."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import model_validator

from lamina.analyses.stitching.settings import CLOSED_FORM
from lamina.errors import InputError, suggest
from lamina.study.analysis import Source
from lamina.study.document import KeyPath
from lamina.study.plan.parts import Planning
from lamina.study.schema.base import Count, Label
from lamina.study.schema.claims import Figure

METRICS = ("penalty", "error", "top_error", "distance", "cka", "cka_debiased")


class PairFigure(Figure):
    experiment: Label | None = None
    """The name of a stitching experiment. The claim is then about its pairs, as in `metric: penalty`."""
    fit: Label | None = None
    """Which of the experiment's fits. May be left out if there is only one."""
    kernel: Count | None = None
    """Which of the experiment's kernel sizes. Likewise."""
    control: Literal["self", "random"] | None = None
    """Read each pair's control in place of the pair."""

    @model_validator(mode="after")
    def _names_an_experiment(self) -> Self:
        if not self.experiment and (key := next((k for k in ("fit", "kernel", "control") if getattr(self, k)), None)):
            raise ValueError(f"`{key}` applies only with `experiment`; remove it")
        if self.split and self.experiment:
            raise ValueError("a stitching experiment is scored on one split; remove `split`")
        return self


def source(planning: Planning, figure: PairFigure, refuse: Callable[[KeyPath, str], InputError]) -> Source:
    experiments = {experiment.name: experiment for experiment in planning.settings or ()}
    if (experiment := experiments.get(figure.experiment)) is None:
        raise refuse(
            ("experiment",), f"not the name of a stitching experiment; {suggest(figure.experiment, experiments)}"
        )
    if (fit := figure.fit or (experiment.fit[0] if len(experiment.fit) == 1 else None)) not in experiment.fit:
        raise refuse(("fit",), f"name one of the experiment's fits: {', '.join(experiment.fit)}")
    kernels = [1] if fit == CLOSED_FORM else experiment.kernel
    if figure.kernel not in kernels and (figure.kernel or len(kernels) > 1):
        raise refuse(("kernel",), f"name one of that fit's kernels: {', '.join(map(str, kernels))}")
    if figure.control and figure.control not in experiment.controls:
        raise refuse(("control",), f"the experiment has no such control; add '{figure.control}' to it")
    where: dict[str, Any] = {"experiment": experiment.name, "fit": fit, "control": figure.control, "matched": True}
    return Source(
        "stitching",
        METRICS,
        layer="layer_top",
        where=where | ({"kernel": figure.kernel} if len(kernels) > 1 else {}),
        roles=("bottom", "top"),
        ignored=("bottom",) if figure.control == "self" else (),
        labels={"experiment": experiment.name, "control": None},
        among=experiment.where,
        drawn=fit != CLOSED_FORM or figure.control == "random",
    )
