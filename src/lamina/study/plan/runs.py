"""The runs of a study, each with its steps up to the cache."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lamina.study.configs import Config, Levels
from lamina.study.grid import Axis
from lamina.study.load import Study
from lamina.study.matching import satisfies
from lamina.study.plan.applicability import check_applicable
from lamina.study.plan.splits import plan_shifted, plan_splits
from lamina.study.plan.subjects import Subject, plan_subject
from lamina.study.schema.prepare import Prepare
from lamina.study.schema.train import WHOLE, RowChoice
from lamina.study.sources import Sources
from lamina.study.specs import CacheOptions, CacheSpec, Scoring, TrainSpec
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

    def falls_under(self, conditions: dict[str, object]) -> bool:
        """As `matches`, but false for conditions on an axis that `--set` has taken away."""
        return conditions.keys() <= self.levels.keys() and self.matches(conditions)

    @property
    def held_out(self) -> str:
        """The name of its most held-out split."""
        return most_held_out(self.splits)

    @property
    def scores_layers(self) -> bool:
        """If not, `caches` only name the reported splits, and are not made."""
        return self.config.run.cache.layers != []

    @property
    def scoring(self) -> Scoring:
        return Scoring(metrics=list(self.config.dataset.metrics), positive=self.config.dataset.positive)

    def scores_cache(self, split: str) -> Step:
        """The run's own cache of the split, or else one that holds as few features as a cache can."""
        return self.caches.get(split) or plan_cache(self.config, self.subject, self.splits[split], layers=[0])

    @property
    def normed(self) -> bool:
        """Whether its inner layers are read through the final norm."""
        return next(iter(self.caches.values())).spec(CacheSpec).cache.norm

    def why_no_readout(self) -> str | None:
        """Why the run's inner layers give no prediction, if they do not."""
        name, family = self.config.model_name, self.subject.model.family
        if family and not family.shared_readout:
            return f"the widths of '{name}' differ by layer, so its head fits the last layer alone"
        return f"'{name}' has no trained head" if self.subject.has_trained_head is False else None


def most_held_out(splits: Collection[str]) -> str:
    return next(name for name in ("test", "validation", "train") if name in splits)


def plan_runs(study: Study, sources: Sources) -> list[PlannedRun]:
    alike: dict[str, list[PlannedRun]] = {}
    for config in study.configs:
        run = _plan_run(config, study.axes, sources)
        alike.setdefault(run.id, []).append(run)
    return [_merge(runs, study.axes, sources.notices) for runs in alike.values()]


def plan_cache(config: Config, subject: Subject, split: Step, **changes: Any) -> Step:
    """One cache for each split, so that an analysis which needs another split leaves the others alone.

    `changes` are laid over `run.cache`.
    """
    family = subject.model.family
    idle = {"splits", "norm"} if family and not family.final_norm else {"splits"}
    idle |= {"also"} if changes else set()
    idle |= {"pooling"} if "pooling" in subject.spec.reading else set()
    options = {key: value for key, value in config.run.cache.identity().items() if key not in idle}
    spec = CacheSpec(
        subject=subject.spec, cache=CacheOptions(**options | changes), trained_on=trained_on(config, split)
    )
    words = f"{subject.words} {split.spec(Prepare).split}"
    return make_step("cache", words, spec, {"rows": split, **subject.inputs("subject")})


def trained_on(config: Config, split: Step) -> RowChoice:
    """The settings that keep a step on the train split to the rows and labels that the run saw."""
    return config.run.train.row_choice() if config.run.train and split.spec(Prepare).split == "train" else WHOLE


def on_whole_splits(run: PlannedRun) -> PlannedRun:
    """For planning caches of the run that hold all training rows, with their true labels."""
    config = replace(run.config, run=run.config.run.model_copy(update={"train": None}))
    caches = {name: plan_cache(config, run.subject, run.splits[name]) for name in run.caches}
    return replace(run, config=config, caches=caches)


def _plan_run(config: Config, axes: list[Axis], sources: Sources) -> PlannedRun:
    splits = plan_splits(config, sources)
    subject = plan_subject(config, splits, sources)
    check_applicable(config, subject.model)
    reported: Sequence[str] = config.run.cache.splits or [most_held_out(splits)]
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
        if step.inputs.get("validation") == reported.key and step.spec(TrainSpec).train.keep == "best":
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
            shown = f"gives the same run as '{levels[axis.name]}', and is shown as it"
            notices.append(f"on the axis '{axis.name}', {others} {shown}")
    return replace(runs[0], levels=levels, aliases=[run.levels for run in runs[1:]])
