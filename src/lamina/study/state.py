"""Which steps of a plan are done, which would run, and why."""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from lamina.errors import InputError, suggest
from lamina.store.layout import Results
from lamina.store.manifest import Manifest, damaged_output, read_manifest
from lamina.store.publish import is_published
from lamina.store.records import digest_of
from lamina.store.refresh import last_request
from lamina.study.plan.build import Plan
from lamina.study.step import Step


@dataclass(frozen=True)
class Status:
    state: Literal["done", "todo", "outdated"]
    why: str = ""
    refreshed: bool = False
    """To be redone even if its result is valid."""


def is_outdated(plan: Plan, key: str, manifest: Manifest) -> bool:
    return key in plan.code and manifest.code != plan.code[key].fingerprint


def as_read_by(plan: Plan, reader: Step, key: str, manifest: Manifest) -> str:
    """What `reader` depends on of its input `key`. The tables also say how each step was made."""
    if reader.kind != "tables":
        return manifest.digest
    made = [manifest.code, is_outdated(plan, key, manifest), manifest.notices, manifest.environment]
    return digest_of([manifest.digest, *made])


def stored_status(
    plan: Plan,
    step: Step,
    results: Results,
    manifest_of: Callable[[str], Manifest | None] | None = None,
    *,
    to_read: bool = True,
) -> Status:
    """What the store says of a step, taking its inputs as they are now. `to_read`: a job will open its outputs."""
    manifest_of = manifest_of or (lambda key: read_manifest(results.step(key)))
    manifest, kind = manifest_of(step.key), plan.kinds[step.kind]
    if manifest is None:
        return Status("todo", "no result yet")
    if last_request(results.step(step.key)) not in (None, manifest.refresh):
        return Status("todo", "a refresh was asked for, and has not finished")
    if manifest.revision < kind.revision:
        return Status("todo", "a fix in lamina corrects this step's results")
    if manifest.dropped and to_read:
        return Status("todo", "it was dropped to free space, and is needed again")
    if not manifest.dropped and (name := damaged_output(results.step(step.key), manifest)):
        return Status("todo", f"its output {name} is missing or damaged")
    for key in step.inputs.values():
        if (source := manifest_of(key)) is None or as_read_by(plan, step, key, source) != manifest.inputs.get(key):
            return Status("todo", f"{key.partition('/')[0]} has changed since")
    if is_outdated(plan, step.key, manifest):
        return Status("outdated" if kind.costly else "todo", "its code has changed")
    return Status("done")


def assess(plan: Plan, results: Results, refresh: Collection[str] = ()) -> dict[str, Status]:
    """`refresh` holds kinds of step, ids of steps, or `outdated`."""
    known = {*plan.kinds, "outdated", *(step.id for step in plan.steps.values())}
    for name in refresh:
        if name not in known:
            raise InputError(f"--refresh {name}: give a step or its id; {suggest(name, [*plan.kinds, 'outdated'])}")
    manifest_of = functools.cache(lambda key: read_manifest(results.step(key)))
    needed: set[str] = set()
    while True:
        statuses = _assess(plan, results, set(refresh), manifest_of, needed)
        # The tables read a step's rows, and those are never dropped.
        readers = (
            plan.steps[key] for key, s in statuses.items() if s.state == "todo" and not key.startswith("tables/")
        )
        dropped = {key for step in readers for key in step.inputs.values() if (m := manifest_of(key)) and m.dropped}
        if dropped <= needed:
            return _without_idle(plan, statuses)
        needed |= dropped


def _without_idle(plan: Plan, statuses: dict[str, Status]) -> dict[str, Status]:
    awaited = {key for waiting, keys in plan.after.items() if statuses[waiting].state == "todo" for key in keys}
    idle = (key for key, step in plan.steps.items() if plan.kinds[step.kind].on_demand and key not in awaited)
    return statuses | dict.fromkeys(idle, Status("done"))


def _assess(
    plan: Plan, results: Results, refresh: set[str], manifest_of: Callable[[str], Manifest | None], needed: set[str]
) -> dict[str, Status]:
    shown_in = {study.report: results.study(study.name) for study in plan.studies}
    statuses: dict[str, Status] = {}
    for key, step in plan.steps.items():
        status = stored_status(plan, step, results, manifest_of, to_read=key in needed)
        manifest = manifest_of(key)
        pending = next((other for other in step.inputs.values() if statuses[other].state == "todo"), None)
        if {step.kind, step.id, status.state} & refresh and results.step(key).spec.exists():
            status = Status("todo", "asked to refresh", refreshed=True)
        elif pending and status.state != "todo":
            status = Status("todo", f"{pending.partition('/')[0]} will be redone")
        elif manifest and status.state == "done" and key in shown_in and not is_published(manifest, shown_in[key]):
            status = Status("todo", "stored, but the study's folder does not show it")
        statuses[key] = status
    return statuses
