"""A run's steps. Those that choose and repair are not given the reported rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from lamina.analyses.shrinking.settings import (
    AssessSpec,
    Choice,
    ChoiceSpec,
    Distillation,
    Repair,
    Shrinking,
    ShrinkSpec,
)
from lamina.study.plan.parts import Part, Planning, run_part
from lamina.study.plan.runs import PlannedRun
from lamina.study.plan.splits import portions_of
from lamina.study.sources import Sources
from lamina.study.step import Step

_MAKING = ("choose", "shrink")


def plan(planning: Planning) -> Iterator[Part]:
    settings: Shrinking = planning.settings
    for run in planning.able(lambda run: why_not(run, planning.sources)) if settings else ():
        subject, cache = run.subject, run.config.run.cache
        most = settings.max_rows or cache.max_rows
        spec = partial(AssessSpec, subject=subject.spec, max_rows=most, skip_first=cache.skip_first)
        for split in _reported(run):
            # Copies of these rows are not scored. `lamina shrink --within` decides on the validation rows.
            seen = {name: run.splits[name] for name in run.splits if name in ("train", "validation") and name != split}
            inputs = {"rows": run.splits[split], **seen, **subject.inputs("subject")}
            whole = planning.step("assess", f"{subject.words} {split}", spec(name=f"{split}/whole"), inputs)
            yield _part(whole, run, split=split)
            for keep, choose, repair in product(settings.keep, settings.choose, settings.repair):
                smaller = _shrink(planning, run, keep, choose, repair)
                yield from (run_part(step, run) for step in (*smaller.sources, smaller) if step.kind in _MAKING)
                own, name = inputs | {"smaller": smaller, "whole": whole}, f"{split}/{choose}_{repair}"
                step = planning.step("assess", f"{smaller.slug} {split}", spec(name=name), own)
                yield _part(step, run, split=split, choose=choose, repair=repair)


def _part(step: Step, run: PlannedRun, **labels: str) -> Part:
    part = run_part(step, run, [rows for rows in step.sources if rows.kind == "prepare"])
    return replace(part, labels=part.labels | labels)


def _shrink(planning: Planning, run: PlannedRun, keep: int, choose: Choice, repair: Repair) -> Step:
    settings, subject = planning.settings, run.subject
    inputs = {"rows": run.splits[str(_fitted(run))], **subject.inputs("subject")}
    fewest = min(*settings.keep, settings.search_to or keep) if choose == "greedy" else 1
    how = ChoiceSpec(subject=subject.spec, choose=choose, tokens=settings.choice_tokens, fewest=fewest)
    choice = planning.step("choose", f"{subject.words} {choose}", how, inputs)
    spec = ShrinkSpec(
        subject=subject.spec,
        keep=keep,
        tokens=0 if repair == "none" else settings.repair_tokens,
        distillation=Distillation(tokens=settings.distil_tokens, lr=settings.lr) if repair == "distil" else None,
    )
    return planning.step("shrink", f"{choice.slug} {keep} {repair}", spec, inputs | {"choice": choice})


def _reported(run: PlannedRun) -> list[str]:
    return [split for split in run.caches if split != "train"]


def _fitted(run: PlannedRun) -> str | None:
    return next(
        (split for split in ("train", "validation") if split in run.splits and split not in _reported(run)), None
    )


def why_not(run: PlannedRun, sources: Sources) -> str | None:
    config, family, fitted = run.config, run.subject.model.family, _fitted(run)
    if not config.dataset.traits.has_plain_output:
        return f"it needs a model whose readout is its prediction, and '{config.dataset_name}' is {config.dataset.task}"
    if family and not family.shared_readout:
        return f"the widths of '{config.model_name}' differ by layer, so its blocks cannot stand in for each other"
    if config.model.dtype != "float32":
        return "its fits and checks need float32, and `dtype` is set to something else"
    if config.run.train and config.run.train.adapters:
        return "the run has adapters, which a smaller model cannot hold"
    if not fitted or not _reported(run):
        return "it repairs on training rows and reports on others, so the data needs both; add a file, or use `split`"
    portions = portions_of(config, sources)
    if shared := next((split for split in _reported(run) if portions[fitted].may_overlap(portions.get(split))), None):
        return f"the {fitted} rows, on which it repairs, may include the {shared} rows; give files that share no row"
    return None
