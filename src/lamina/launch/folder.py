"""One launch's own folder: the frozen plan, a marker for each finished step, and the jobs' logs.

Snakemake knows a step only by its marker. Since each launch has new ones, made from the manifests, no file time and
nothing that Snakemake remembers decides whether a step runs.
"""

import contextlib
import gc
import os
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from lamina.errors import InputError
from lamina.store.disk import nearest_existing, why_unwritable
from lamina.store.layout import Results
from lamina.store.refresh import request_refresh
from lamina.store.sweep import claim
from lamina.study.document import Excerpt
from lamina.study.frozen import PLAN_VARIABLE, FrozenPlan
from lamina.study.load import Study
from lamina.study.plan.build import make_plan
from lamina.study.state import assess
from lamina.tracking.repair import set_aside_if_damaged
from lamina.tracking.target import is_behind

TRACKED = "done/track"
SCHEDULED = "scheduled"
"""Appears once Snakemake knows what it will run, and has added what is forced to the plan."""
LAUNCHER = "LAMINA_LAUNCHER_PID"


def marker(key: str) -> str:
    return f"done/{key}"


def job_log(key: str) -> str:
    """What the job printed outside the step itself, whose own log is in the store."""
    return f"logs/{key}.log"


def sharers(key: str) -> str:
    """Lists the steps that a cluster's job runs after its own."""
    return f"shared/{key}"


def results_at(path: Path, *, to_write: bool = False) -> Results:
    root = path.expanduser().absolute()
    if not (nearest := nearest_existing(root)).is_dir():
        raise InputError(f"the results cannot go in {root}, because {nearest} is a file; give another --results")
    if to_write and (fault := why_unwritable(root)):
        raise OSError(fault)
    return Results(root.resolve())


def freeze(studies: Sequence[Study], results: Results, refresh: Collection[str] = (), *, preview: bool) -> FrozenPlan:
    gc.set_threshold(200_000)  # A plan, and then Snakemake's graph of it, are many lasting objects.
    plan = make_plan(studies, results, preview=preview)
    launch = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"
    return FrozenPlan(launch, Path.cwd(), results, plan, assess(plan, results, refresh))


@dataclass(frozen=True)
class Launch:
    frozen: FrozenPlan
    folder: Path

    @classmethod
    def create(cls, frozen: FrozenPlan, parent: Path | None = None) -> "Launch":
        """A preview gives a `parent` outside the results, which it must leave as they are."""
        launch = cls(frozen, (parent or frozen.results.scratch / "launches") / frozen.launch)
        frozen.save(launch.plan_file)
        for kind in frozen.plan.kinds:
            (launch.folder / marker(kind)).mkdir(parents=True)
        for key, status in frozen.statuses.items():
            if status.state != "todo":
                (launch.folder / marker(key)).touch()
                if parent:  # For the dates in `--summary`.
                    os.utime(launch.folder / marker(key), (frozen.results.step(key).manifest.stat().st_mtime,) * 2)
        if not frozen.todo and not is_behind(frozen):
            (launch.folder / TRACKED).touch()
        return launch

    @classmethod
    def open(cls, plan_file: Path) -> "Launch":
        return cls(FrozenPlan.load(plan_file), plan_file.parent)

    @property
    def plan_file(self) -> Path:
        return self.folder / "plan.json"

    @property
    def has_work(self) -> bool:
        return not (self.folder / TRACKED).exists()

    def is_done(self, key: str) -> bool:
        return (self.folder / marker(key)).exists()

    def environment(self) -> dict[str, str]:
        """What jobs must inherit. They start in another folder, so their module path is made absolute."""
        paths = [str(self.frozen.origin / path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
        return {PLAN_VARIABLE: str(self.plan_file)} | ({"PYTHONPATH": os.pathsep.join(paths)} if paths else {})


@contextlib.contextmanager
def sole_launcher(results: Results, studies: Iterable[str]) -> Iterator[None]:
    """Different studies may run side by side on one store, but each study has one launcher."""
    folder = results.scratch / "launchers"
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as locks:
        for name in studies:
            try:
                locks.enter_context(FileLock(folder / name).acquire(blocking=False))
            except Timeout:
                raise InputError(f"the study '{name}' is already running in {results.root}; wait, or stop it") from None
        yield


@contextlib.contextmanager
def launching(frozen: FrozenPlan) -> Iterator[list[str]]:
    """Hold the plan's studies, and record what they refresh and which steps they use. Gives warnings.

    `lamina clean` keeps those steps. Earlier ones are given up only once the whole study, as written, is done.
    """
    results, studies = frozen.results, frozen.plan.studies
    with sole_launcher(results, [study.name for study in studies]):
        for key, status in frozen.statuses.items():
            if status.refreshed:
                request_refresh(results.step(key), frozen.launch)
        yield set_aside_if_damaged(results) + [
            f"{other} is also named '{study.name}', and its report will be replaced; give one of them another `name`"
            for study in studies
            if (other := claim(results, study.name, str(study.file.resolve()), study.steps, add=True))
        ]
        for study in studies:
            as_written = not study.only and all(isinstance(one, Excerpt) for one in study.overrides)
            if as_written and frozen.stored(frozen.plan.steps[study.report]).state == "done":
                claim(results, study.name, str(study.file.resolve()), study.steps, add=False)
