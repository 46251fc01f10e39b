"""The runs of a study, each with its steps up to the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lamina.study.configs import Config, Levels
from lamina.study.grid import Axis
from lamina.study.load import Study
from lamina.study.matching import satisfies
from lamina.study.plan.applicability import check_applicable, check_cosine
from lamina.study.plan.splits import plan_shifted, plan_splits
from lamina.study.plan.subjects import Subject, plan_subject
from lamina.study.sources import Sources
from lamina.study.step import Step, make_id, make_step


@dataclass(frozen=True)
class PlannedRun:
    id: str
    config: Config
    levels: Levels
    aliases: Sequence[Levels]
    """The levels of every cell that came out as this run."""
    splits: dict[str, Step]
    subject: Subject
    caches: dict[str, Step]
    """The caches of the splits on which the run is reported."""

    def matches(self, conditions: dict[str, object]) -> bool:
        return any(satisfies(levels, conditions) for levels in (self.levels, *self.aliases))


def plan_runs(study: Study, sources: Sources) -> list[PlannedRun]:
    alike: dict[str, list[PlannedRun]] = {}
    for config in study.configs:
        run = _plan_run(config, study.axes, sources)
        alike.setdefault(run.id, []).append(run)
    check_cosine(study, [runs[0].subject.model for runs in alike.values()], sources)
    return [_merge(runs, study.axes, sources.notices) for runs in alike.values()]


def plan_cache(config: Config, subject: Subject, split: Step, **changes: object) -> Step:
    """One cache for each split, so that an analysis which needs another split leaves the others alone.

    `changes` are laid over `run.cache`.
    """
    family = subject.model.family
    idle = {"splits", "norm"} if family and not family.final_norm else {"splits"}
    options = {key: value for key, value in config.run.cache.identity().items() if key not in idle}
    settings = {"subject": subject.settings, "cache": options | changes} | trained_on(config, split)
    words = f"{subject.words} {split.settings['split']}"
    return make_step("cache", words, settings, {"rows": split, **subject.inputs("subject")})


def trained_on(config: Config, split: Step) -> dict[str, object]:
    """The setting that keeps a step on the train split to the rows and labels that the run saw, if it needs one."""
    choice = config.run.train.row_choice() if config.run.train and split.settings["split"] == "train" else None
    return {"trained_on": choice} if choice else {}


def on_whole_splits(run: PlannedRun) -> PlannedRun:
    """For planning caches of the run that hold all training rows, with their true labels."""
    config = replace(run.config, run=run.config.run.model_copy(update={"train": None}))
    caches = {name: plan_cache(config, run.subject, run.splits[name]) for name in run.caches}
    return replace(run, config=config, caches=caches)


def _plan_run(config: Config, axes: list[Axis], sources: Sources) -> PlannedRun:
    splits = plan_splits(config, sources)
    subject = plan_subject(config, splits, sources)
    check_applicable(config, subject.model)
    reported = config.run.cache.splits or [next(name for name in ("test", "validation", "train") if name in splits)]
    for name in reported:
        if name not in splits:
            problem = f"the data set '{config.dataset_name}' has no {name} split; add the file, or cut one with `split`"
            raise config.document.error(config.place("cache", "splits"), problem)
    if "validation" in reported and "test" not in reported:
        _check_not_chosen_on(config, subject, splits["validation"])
    caches: dict[str, Step] = {name: plan_cache(config, subject, splits[name]) for name in reported}
    if config.shifted:
        splits["shifted"] = plan_shifted(config, config.shifted, sources)
        caches["shifted"] = plan_cache(config, subject, splits["shifted"])
    scoring: list[object] = [*config.dataset.metrics]
    scoring += [{"positive": config.dataset.positive}] if config.dataset.positive else []
    scoring += [{"selection": rows}] if (rows := config.run.selection.identity()) else []
    run_id = make_id(subject.words, [*sorted(step.key for step in (*splits.values(), *caches.values())), *scoring])
    return PlannedRun(run_id, config, config.levels(axes), (), splits, subject, caches)


def _check_not_chosen_on(config: Config, subject: Subject, reported: Step) -> None:
    for step in filter(None, (*subject.earlier, subject.training)):
        if step.inputs.get("validation") == reported.key and step.settings["train"].get("keep") == "best":
            problem = "`best` is chosen on the validation rows, and the run would be reported on the same rows"
            cure = "report on test rows, from a file or as in `split: {test: 0.1}`, or use `keep: last`"
            raise config.document.error(config.place("train", "keep"), f"{problem}; {cure}")


def _merge(runs: list[PlannedRun], axes: list[Axis], notices: list[str]) -> PlannedRun:
    """An axis has no effect on a run if all its values lead to that run."""
    levels = dict(runs[0].levels)
    for axis in axes:
        if len(seen := {run.levels[axis.name] for run in runs}) > 1 and seen >= {c.level for c in axis.choices}:
            levels[axis.name] = None
        elif len(seen) > 1:
            others = ", ".join(sorted(f"'{level}'" for level in seen - {levels[axis.name]}))
            notice = (
                f"on the axis '{axis.name}', {others} gives the same run as '{levels[axis.name]}', and is shown as it"
            )
            notices += [notice] if notice not in notices else []
    return replace(runs[0], levels=levels, aliases=[run.levels for run in runs[1:]])
