"""The steps of early exit: `exits` and `timing`, and for language models `generate` and `speculate`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lamina.study.hub import pin_hub, split_revision
from lamina.study.load import Study
from lamina.study.plan.hf_source import is_folder
from lamina.study.plan.leakage import chose_weights
from lamina.study.plan.parts import Part, run_part
from lamina.study.plan.runs import PlannedRun, plan_cache
from lamina.study.plan.splits import portions_of
from lamina.study.schema.data import CLASSIFICATION
from lamina.study.schema.exits import Exits
from lamina.study.sources import Sources
from lamina.study.step import Step, make_step

LANGUAGE = "language-modelling"
KEPT_BEST = (
    "the validation rows also chose the weights (`keep: best`), so risk bounds calibrated on them may be a little "
    "optimistic; `keep: last` makes the promise exact"
)


def plan_exits(study: Study, runs: Sequence[PlannedRun], sources: Sources) -> Iterator[Part]:
    analyses = study.file.analyses
    if exits := analyses.exits:
        for run in _able(study, runs, sources, "exits", why_no_exits):
            if exits.risk_bounds and (problem := why_uncalibrated(run)):
                _warn(sources, study, ("exits", "risk_bounds"), problem)
            yield from _exit_parts(run, exits, sources)
    if generation := analyses.generation:
        options = {key: value for key, value in generation.identity().items() if key != "embedder"}
        for run in _able(study, runs, sources, "generation", _why_no_text):
            embedder = generation.embedder and _pin_embedder(study, generation.embedder, sources)
            yield _model_part("generate", run, {"options": options, "embedder": embedder})
    if speculation := analyses.speculation:
        for run in _able(study, runs, sources, "speculation", _why_no_text):
            yield _model_part("speculate", run, {"options": speculation.identity()})


def why_no_readout(run: PlannedRun) -> str | None:
    """Why the run's inner layers give no prediction, if they do not."""
    name, family = run.config.model_name, run.subject.model.family
    if family and not family.shared_readout:
        return f"the widths of '{name}' differ by layer, so its head fits the last layer alone"
    return f"'{name}' has no trained head" if run.subject.has_trained_head is False else None


def why_no_exits(run: PlannedRun) -> str | None:
    if (task := run.config.dataset.task) not in (*CLASSIFICATION, LANGUAGE):
        return f"exit rules read the probabilities of classes or tokens, and '{run.config.dataset_name}' is {task}"
    return why_no_readout(run)


def why_uncalibrated(run: PlannedRun) -> str | None:
    """Why no rows are there to choose a threshold or a depth on, and the cure."""
    if "validation" not in run.splits:
        cure = (
            "cut some with `split: {validation: 0.2}`, adding `validation_from: test` to take them from the test rows"
        )
        return f"there are no calibration rows, since the data has no validation split; {cure}"
    if "test" not in run.splits:
        cure = "add a test file, or cut one with `split`"
        return f"there are no calibration rows, since the validation rows are the ones reported; {cure}"
    return None


def kept_best(run: PlannedRun, sources: Sources) -> bool:
    """Whether the validation rows chose the run's weights, or those of a run that it starts from."""
    portions = functools.partial(portions_of, sources=sources)
    return chose_weights(portions(run.config)["validation"], run.config, portions) is not None


def scores_cache(run: PlannedRun, split: str) -> Step:
    """The run's own cache of the split, or else one that holds as few features as a cache can."""
    return run.caches.get(split) or plan_cache(run.config, run.subject, run.splits[split], layers=[0])


def _why_no_text(run: PlannedRun) -> str | None:
    if (task := run.config.dataset.task) != LANGUAGE:
        return f"it needs {LANGUAGE}, and '{run.config.dataset_name}' is {task}"
    return why_no_readout(run)


def _able(
    study: Study, runs: Sequence[PlannedRun], sources: Sources, key: str, why_not: Callable[[PlannedRun], str | None]
) -> list[PlannedRun]:
    """An analysis that fits no run of the study is refused. One that fits some leaves the others out, and says so."""
    problems = [why_not(run) for run in runs]
    if all(problems) and not study.only:
        raise study.document.error(("analyses", key), f"does not apply: {problems[0]}; remove `{key}`")
    for problem in filter(None, problems):
        _warn(sources, study, (key,), f"is left out for some runs: {problem}")
    return [run for run, problem in zip(runs, problems, strict=True) if not problem]


def _warn(sources: Sources, study: Study, where: tuple[str, ...], problem: str) -> None:
    if (notice := f"{study.document.error(('analyses', *where), problem)}.") not in sources.notices:
        sources.notices.append(notice)


def _reported(run: PlannedRun) -> str:
    return next(name for name in ("test", "validation", "train") if name in run.splits)


def _exit_parts(run: PlannedRun, exits: Exits, sources: Sources) -> Iterator[Part]:
    settings = {key: value for key, value in exits.identity().items() if key != "timing"} | {"split": _reported(run)}
    roles = {"reported": _reported(run)}
    if not exits.risk_bounds:
        settings.pop("delta", None)
    elif problem := why_uncalibrated(run):
        settings["uncalibrated"] = problem
    else:
        roles["calibration"] = "validation"
        if kept_best(run, sources):
            settings["kept_best"] = True
    caches = {role: scores_cache(run, split) for role, split in roles.items()}
    step = make_step("exits", run.subject.words, settings, caches)
    yield run_part(step, run, [*(run.splits[split] for split in roles.values()), *caches.values()])
    # A token that has left has no keys or values for later layers, so only self-speculation saves a decoder time.
    if exits.timing and run.config.dataset.task != LANGUAGE:
        rows = min(exits.timing.max_rows, run.config.run.cache.max_rows or exits.timing.max_rows)
        timing = exits.timing.model_copy(update={"max_rows": rows})
        yield _model_part("timing", run, {"options": timing.identity()}, exits=step)


def _model_part(kind: str, run: PlannedRun, settings: dict[str, Any], **inputs: Step) -> Part:
    """A step that runs the network on the reported rows."""
    rows, cache = run.splits[_reported(run)], scores_cache(run, _reported(run)).settings["cache"]
    settings = settings | {"subject": run.subject.settings} | ({"norm": False} if "norm" in cache else {})
    step = make_step(kind, run.subject.words, settings, {"rows": rows, **run.subject.inputs("subject"), **inputs})
    return run_part(step, run, [rows])


def _pin_embedder(study: Study, name: str, sources: Sources) -> dict[str, str]:
    where = ("analyses", "generation", "embedder")
    if is_folder(name, study.document.bases(where)):
        return {"folder": sources.pin_files(study.document, where, [name])}
    return {"hub": split_revision(name)[0], "commit": pin_hub(sources, study.document, where, name, "model")}
