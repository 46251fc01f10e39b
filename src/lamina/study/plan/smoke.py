"""The plan of `lamina run --smoke`: few of the real steps, each cut down to a few batches."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lamina.store.records import digest_of
from lamina.study.dotted import flatten
from lamina.study.plan.parts import Part
from lamina.study.plan.runs import PlannedRun
from lamina.study.step import KINDS, Step

LEAST_ROWS = 128
_OF_A_BATCH = ("batch_size", "accumulate")
_INCIDENTAL = ("seed", "model", "commit")


def cut_down(steps: Mapping[str, Step]) -> dict[str, Step]:
    """Each split keeps rows for two of the largest batches."""
    working = {key: step for key, step in steps.items() if step.kind not in ("tables", "report")}
    sizes = (size for step in working.values() for size in _values(step.settings, "batch_size"))
    rows = max([LEAST_ROWS, *(2 * size for size in sizes if isinstance(size, int))])
    return {key: replace(step, cut_to=rows) if key in working else step for key, step in steps.items()}


def representatives(
    runs: Sequence[PlannedRun], parts: Sequence[Part], need_of: Callable[[Part], Hashable]
) -> tuple[list[PlannedRun], list[Part]]:
    """The first part with each trait, what it builds on, and the steps that give its runs their place in a report."""
    traits, ids = _traits(parts, need_of), {run.id for run in runs}
    by_step: dict[str, list[int]] = defaultdict(list)
    basic: dict[str, list[int]] = defaultdict(list)
    for position, part in enumerate(parts):
        by_step[part.step.key].append(position)
        basic[part.owner.id] += [position] * (part.step.kind in KINDS)
    taken, kept, covered = set[int](), set[str](), set[Hashable]()

    def take(position: int) -> None:
        if position in taken:
            return
        part = parts[position]
        taken.add(position)
        covered.update(traits[position])
        for run in sorted(ids.intersection([part.owner.id, *part.labels.values()]) - kept):
            kept.add(run)
            for own in basic[run]:
                take(own)
        for others in (by_step[key] for key in part.step.inputs.values()):
            if taken.isdisjoint(others):
                take(next((other for other in others if parts[other].owner.id in kept), others[0]))

    for position in range(len(parts)):
        if not traits[position] <= covered:
            take(position)
    in_order = sorted(taken, key=lambda position: (by_step[parts[position].step.key][0], position))
    return [run for run in runs if run.id in kept], [parts[position] for position in in_order]


def _traits(parts: Sequence[Part], need_of: Callable[[Part], Hashable]) -> list[set[Hashable]]:
    """What may fail in one step and not in another of its kind.

    That is each combination of models, data, resources and batch size. For each model it is also each choice that a
    setting names, such as an objective, and whether a setting is given. Other numbers, such as a seed, are no trait.
    """
    models: dict[str, frozenset[str]] = {}
    data: dict[str, frozenset[str]] = {}
    choices: dict[str, dict[str, Any]] = {}
    keys: dict[Hashable, set[str]] = defaultdict(set)
    for step in {part.step.key: part.step for part in parts}.values():
        inputs = step.inputs.values()
        own = map(digest_of, _values(step.settings, "model"))
        models[step.key] = frozenset(own).union(*(models[key] for key in inputs))
        data[step.key] = frozenset([step.key] * (step.kind == "prepare")).union(*(data[key] for key in inputs))
        choices[step.key] = {
            key: value if isinstance(value, str | bool) else "given"
            for key, value in flatten(step.settings).items()
            if value != {} and set(key.split(".")).isdisjoint(_INCIDENTAL)
        }
        keys[step.kind, models[step.key]].update(choices[step.key])
    found: list[set[Hashable]] = []
    for part in parts:
        step, subject = part.step, (part.step.kind, models[part.step.key])
        batch = digest_of([list(_values(step.settings, name)) for name in _OF_A_BATCH])
        own_choices = ((subject, key, choices[step.key].get(key)) for key in keys[subject])
        found.append({(subject, data[step.key], need_of(part), batch), *own_choices})
    return found


def _values(settings: Any, name: str) -> Iterator[Any]:
    """Of this key, at any depth."""
    for key, value in settings.items() if isinstance(settings, dict) else ():
        yield from [value] if key == name else _values(value, name)
