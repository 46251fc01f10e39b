"""A language model's `generate` and `speculate` steps."""

from collections.abc import Iterator

from lamina.analyses.generation.settings import GenerateSpec, Generation, SpeculateSpec
from lamina.registry import tasks_with
from lamina.study.hub import pin_hub, split_revision
from lamina.study.plan.hf_source import is_folder
from lamina.study.plan.parts import Part, Planning, readout_part
from lamina.study.plan.runs import PlannedRun


def plan(planning: Planning) -> Iterator[Part]:
    if generation := planning.asked("generation"):
        options = Generation(**generation.model_dump(exclude={"embedder"}))
        for run in planning.able(_why_no_text):
            embedder = generation.embedder and _pin_embedder(planning, generation.embedder)
            yield readout_part("generate", run, GenerateSpec, {}, options=options, embedder=embedder)
    if speculation := planning.asked("speculation"):
        for run in planning.able(_why_no_text, "speculation"):
            yield readout_part("speculate", run, SpeculateSpec, {}, options=speculation)


def _why_no_text(run: PlannedRun) -> str | None:
    if not (task := run.config.dataset.traits).predicts_next_token:
        able = ", ".join(tasks_with(predicts_next_token=True))
        return f"it needs {able}, and '{run.config.dataset_name}' is {task.name}"
    return run.why_no_readout()


def _pin_embedder(planning: Planning, name: str) -> dict[str, str]:
    study, sources, where = planning.study, planning.sources, ("analyses", "generation", "embedder")
    if is_folder(name, study.document.bases(where)):
        return {"folder": sources.pin_files(study.document, where, [name])}
    return {"hub": split_revision(name)[0], "commit": pin_hub(sources, study.document, where, name, "model")}
