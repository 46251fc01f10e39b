"""A run's `lens` step, which fits on one split and scores on the other splits that the run is reported on."""

import functools
from collections.abc import Iterator

from lamina.analyses.lens.settings import LensSpec
from lamina.study.plan.parts import Part, Planning, run_part
from lamina.study.plan.runs import PlannedRun, trained_on
from lamina.study.plan.splits import portions_of
from lamina.study.sources import Sources
from lamina.study.specs import CacheOptions


def plan(planning: Planning) -> Iterator[Part]:
    for run in planning.able(functools.partial(_why_no_lens, planning.sources)) if planning.settings else ():
        fitted, scored = _splits(run)
        rows = run.config.run.cache.model_dump(include={"max_rows", "skip_first"}, exclude_defaults=True)
        spec = LensSpec(
            subject=run.subject.spec,
            cache=CacheOptions(**rows),
            trained_on=trained_on(run.config, run.splits[fitted]),
            options=planning.settings,
        )
        splits = {"fitted": run.splits[fitted], **{name: run.splits[name] for name in scored}}
        step = planning.step("lens", run.subject.words, spec, splits | run.subject.inputs("subject"))
        yield run_part(step, run, list(splits.values()))


def _splits(run: PlannedRun) -> tuple[str, list[str]]:
    """The least held-out split, and the reported ones beside it."""
    fitted = next(name for name in ("train", "validation", "test") if name in run.splits)
    return fitted, [name for name in run.caches if name != fitted]


def _why_no_lens(sources: Sources, run: PlannedRun) -> str | None:
    task, data = run.config.dataset.traits, run.config.dataset_name
    if not task.gives_probabilities:
        instead = " (`analyses.probe` fits each layer to the labels)" * task.has_labelled_features
        return f"a lens compares the probabilities of classes or tokens, and '{data}' is {task.name}{instead}"
    if problem := run.why_no_readout():
        return problem
    (fitted, scored), portions = _splits(run), portions_of(run.config, sources)
    problem = "a lens is fitted on training rows and scored on held-out ones"
    if fitted == "test" or not (scored or len(portions) > 1):
        cure = "give `train` and `test` files, or cut a `train` file with `split: {test: 0.2}`"
        return f"{problem}, and '{data}' has only {fitted} rows; {cure}"
    if not scored:
        return f"{problem}, and only {fitted} rows are reported; add a held-out split to `run.cache.splits`"
    if shared := next((name for name in scored if portions[fitted].may_overlap(portions.get(name))), None):
        return f"the {fitted} and {shared} rows of '{data}' come from one file; give it once, and cut it with `split`"
    return None
