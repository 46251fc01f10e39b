"""What an analysis is given to plan with, and what it adds to the plan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lamina.errors import InputError
from lamina.study.analyses import Installed
from lamina.study.load import Study
from lamina.study.plan.runs import PlannedRun
from lamina.study.schema.base import Settings
from lamina.study.sources import Sources
from lamina.study.specs import ReadoutSpec
from lamina.study.step import Step, make_step


@dataclass(frozen=True)
class Planning:
    study: Study
    runs: Sequence[PlannedRun]
    sources: Sources
    analysis: Installed

    @property
    def settings(self) -> Any:
        """Those under the analysis's own key. None if the study does not ask for it."""
        return self.asked(self.analysis.name)

    @property
    def is_active(self) -> bool:
        """A built-in analysis may have work in any study. Another has none once it is switched off."""
        keys = self.analysis.record.keys(self.analysis.name)
        return self.analysis.is_built_in or any(self.asked(key) is not None for key in keys)

    def asked(self, key: str) -> Any:
        return getattr(self.study.file.analyses, key)

    def step(self, kind: str, words: str, spec: Settings, inputs: Mapping[str, Step]) -> Step:
        """`words` start its id, and must follow from its spec and inputs. A plug-in's code enters the id too."""
        if kind not in self.analysis.record.steps:
            raise self.error(f"plans a step of the kind '{kind}', which is not among its `steps`; add it")
        if "analysis" in type(spec).model_fields:
            raise self.error("has a setting called `analysis`, a name that lamina keeps for itself; rename it")
        own = {} if self.analysis.is_built_in else {"analysis": self.analysis.reference}
        return make_step(kind, words, spec, inputs, **own)

    def error(self, problem: str, *keys: str | int) -> InputError:
        """About a place under `analyses`, by default the analysis's own key."""
        return self.study.document.error(("analyses", *(keys or [self.analysis.name])), problem)

    def warn(self, problem: str, *keys: str | int) -> None:
        self.sources.notices.append(f"{self.error(problem, *keys)}.")

    def able(self, why_not: Callable[[PlannedRun], str | None], key: str | None = None) -> list[PlannedRun]:
        """An analysis that fits no run is refused. One that fits some leaves the others out, and says so."""
        problems, key = [why_not(run) for run in self.runs], key or self.analysis.name
        if all(problems) and not self.study.only:
            raise self.error(f"does not apply: {problems[0]}; remove `{key}`", key)
        for problem in filter(None, problems):
            self.warn(f"is left out for some runs: {problem}", key)
        return [run for run, problem in zip(self.runs, problems, strict=True) if not problem]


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


def readout_part(kind: str, run: PlannedRun, spec: type[ReadoutSpec], inputs: Mapping[str, Step], **own: Any) -> Part:
    """A step that runs the network on its most held-out rows."""
    rows, settings = run.splits[run.held_out], spec(subject=run.subject.spec, norm=run.normed, **own)
    step = make_step(kind, run.subject.words, settings, {"rows": rows, **run.subject.inputs("subject"), **inputs})
    return run_part(step, run, [rows])
