"""A name for each step of a plan, in the study's own words, and different from every other's."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lamina.study.dotted import flatten
from lamina.study.plan.build import Plan, StudyPlan
from lamina.study.report_specs import TablesSpec
from lamina.study.schema.prepare import Prepare
from lamina.study.step import Step

_LONGEST_VALUE = 15
"""Longer values of settings, such as digests, tell a reader nothing."""

_Words = dict[str, str]


def step_titles(plan: Plan) -> dict[str, str]:
    """A step's kind and its run; then, only where several would read the same, what sets it apart from them."""
    subjects: dict[str, str] = {}
    labels: dict[str, _Words] = {}
    for study in plan.studies:
        for key, subject, words in _labelled(plan, study):
            subjects.setdefault(key, subject)
            labels.setdefault(key, words)
    alike: dict[str, list[Step]] = defaultdict(list)
    for key, step in plan.steps.items():
        subject = f"({subjects[key]})" if subjects.get(key) else "" if step.slug == step.kind else step.slug
        alike[f"{step.kind} {subject}".strip()].append(step)
    describers: list[Callable[[Step], _Words]] = [lambda step: labels.get(step.key, {}), _slug, _settings]
    describers += [lambda step: _inputs(plan, step), lambda step: {"id": step.id[-16:]}]
    return {
        key: f"{title} [{', '.join(words)}]" if words else title
        for title, steps in alike.items()
        for key, words in _told_apart(steps, describers).items()
    }


def _labelled(plan: Plan, study: StudyPlan) -> Iterator[tuple[str, str, _Words]]:
    """Each step with the title of its run, if it has one, and the labels that the study gives its rows."""
    runs, shared = {run.id: run.title for run in study.runs}, set(study.shared_steps)
    tables = plan.tables_of(study)
    spec = plan.steps[tables].spec(TablesSpec)
    rows = {
        key: f"{name}, {plan.steps[key].spec(Prepare).split}"
        for run in spec.runs
        for name, *keys in ([run.dataset, *run.splits], run.shifted or [""])
        for key in keys
        if key in plan.steps
    }
    # A part with no labels is one that its owner only builds on, and may be another run's own.
    for part in sorted(spec.parts, key=lambda part: not part.labels):
        owner = runs[part.owner]
        words = {
            name: f"{name} {_beside(runs[value], owner) if value in runs else value}"
            for name, value in part.labels.items()
            if value not in (None, part.owner)
        }
        subject = rows.get(part.step, "") if part.step in shared else owner if part.labels else f"before {owner}"
        yield part.step, subject, {"study": f"study {study.name}"} | words
    yield from ((key, "", {"study": f"study {study.name}"}) for key in (tables, study.report))


def _beside(title: str, other: str) -> str:
    return " ".join(word for word in title.split(", ") if word not in other.split(", ")) or title


def _slug(step: Step) -> _Words:
    return {word: word for word in step.slug.split("-")}


def _settings(step: Step) -> _Words:
    values: Mapping[str, Any] = flatten(step.settings)
    return {key: f"{key.rpartition('.')[2]}={v}" for key, v in values.items() if len(str(v)) <= _LONGEST_VALUE}


def _inputs(plan: Plan, step: Step) -> _Words:
    return {role: f"{role} {plan.steps[key].slug}" for role, key in step.inputs.items()}


def _told_apart(steps: Sequence[Step], describers: Sequence[Callable[[Step], _Words]]) -> dict[str, list[str]]:
    """The words of the first describer in which the steps differ, and those of later ones for steps still alike."""
    if len(steps) == 1 or not describers:
        return {step.key: [] for step in steps}
    described = [describers[0](step) for step in steps]
    common = set.intersection(*(set(words.items()) for words in described))
    groups: dict[tuple[str, ...], list[Step]] = defaultdict(list)
    for step, words in zip(steps, described, strict=True):
        own = dict.fromkeys(word for name, word in words.items() if (name, word) not in common)
        groups[(" ".join(own),) if own and describers[0] is _slug else tuple(own)].append(step)
    return {
        key: [*first, *further]
        for first, group in groups.items()
        for key, further in _told_apart(group, describers[1:]).items()
    }
