"""What an analysis adds to a plan."""

from collections.abc import Sequence
from dataclasses import dataclass

from lamina.study.plan.runs import PlannedRun
from lamina.study.step import Step


@dataclass(frozen=True)
class Part:
    """A step whose rows go into the study's tables, and the study's own labels for them."""

    step: Step
    owner: PlannedRun
    """The run under which MLflow shows the step, and whose resources it asks for."""
    labels: dict[str, str | None]
    """Columns that the step cannot know, because other studies share it. Each table takes those that it has.

    With none, the step's rows stay out of the tables: it is another run's, on which this one builds.
    """
    needs: Sequence[Step] = ()
    """Steps before it that are not among the run's own."""


def run_part(step: Step, run: PlannedRun, needs: Sequence[Step] = ()) -> Part:
    """A step that is about one run alone."""
    return Part(step, run, {"run": run.id, "run_a": run.id, "run_b": run.id}, needs)
