"""One launch inside a Snakemake process: what Snakemake calls its files, what is forced, its start and its end."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from lamina.launch.driver import conclude
from lamina.launch.folder import SCHEDULED, TRACKED, Launch, job_log, launching, marker
from lamina.launch.terminal import print_warning
from lamina.launch.warm import warm_processes
from lamina.store.records import digest_of
from lamina.store.refresh import request_refresh
from lamina.study.state import assess
from lamina.tracking.target import tracking_log

READ_AS_PATTERN = re.compile(r"[{}\n]|<\w+>|^\s")
"""What Snakemake would not take for part of a file's name."""
PUBLISHED_FILES = r"report\.html|findings\.json|tables/[^/]+\.(parquet|csv|tex)|figures/[^/]+\.pdf"
"""Beside the PNGs, which have a rule of their own for Snakemake's report."""
_NEEDS_QUOTES = re.compile(r"[^\w./-]", flags=re.ASCII)


class Flow:
    def __init__(self, launch: Launch, *, is_own: bool) -> None:
        """`is_own`: this process made the plan. Under `lamina run`, and in a cluster's jobs, it is inherited."""
        self.launch, self._is_own = launch, is_own
        self.is_asked_for = False
        """Whether a target needs one of its reports. Among several modules, that may be so for only some."""
        self._held = contextlib.ExitStack()
        self._forced: list[str] = []
        self._lenders: dict[str, Flow] = {}
        self._has_started = self._keep_folder = False
        self.waiting = self._count_waiting()
        root, folder = launch.frozen.results.root, launch.folder
        typed = os.path.normpath(launch.frozen.results_as or root)
        typed = typed if Path(typed).resolve() == root else str(root)
        self.results = _link_to(root) if READ_AS_PATTERN.search(typed) else typed
        # Markers reach a cluster's jobs through several shells, so no user's text is in their paths.
        if folder.is_relative_to(root):
            tame = _link_to(root) if _NEEDS_QUOTES.search(typed) else typed
            self.folder = os.path.normpath(Path(tame, folder.relative_to(root)))
        else:
            self.folder = _link_to(folder) if _NEEDS_QUOTES.search(str(folder)) else str(folder)

    def marker(self, key: str) -> str:
        return f"{self._lenders.get(key, self).folder}/{marker(key)}"

    def spelt_for_rules(self, file: str) -> str:
        """A published file as its rule declares it, by whichever path the command line names it."""
        path, frozen = Path(file).resolve(), self.launch.frozen
        for study in frozen.plan.studies:
            if path.is_relative_to(folder := frozen.results.study(study.name)):
                name = path.relative_to(folder).as_posix()
                if re.fullmatch(rf"{PUBLISHED_FILES}|figures/[^/]+\.png", name):
                    return f"{self.results}/{study.name}/{name}"
        return file

    def force(self, keys: Collection[str]) -> None:
        """Redo these steps, and whatever is built on them, as `--refresh` does."""
        frozen = self.launch.frozen
        if not (ids := {step.id for key, step in frozen.plan.steps.items() if key in keys}):
            return
        found = assess(frozen.plan, frozen.results, ids)
        self._forced = [key for key, status in found.items() if status.refreshed]
        statuses = {
            key: old if old.state == "todo" else replace(found[key], refreshed=False)
            for key, old in frozen.statuses.items()
        }
        self.launch = replace(self.launch, frozen=replace(frozen, statuses=statuses))
        self.launch.frozen.save(self.launch.plan_file)
        for name in (TRACKED, *map(marker, self.launch.frozen.todo)):
            (self.launch.folder / name).unlink(missing_ok=True)
        self.waiting = self._count_waiting()

    def share_with(self, earlier: "Flow") -> None:
        """A step that both have yet to do is one job, of the earlier module's rule."""
        for key in set(self.launch.frozen.todo).intersection(earlier.launch.frozen.todo) - self._lenders.keys():
            self._lenders[key] = earlier
            for name in (marker(key), job_log(key)):
                (self.launch.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.launch.folder / name).symlink_to(earlier.launch.folder / name)

    def start(self, scheduled: Collection[str], *, is_local: bool) -> None:
        """`scheduled` holds the keys of the steps that will run. With `--until`, those are not all that are to do."""
        frozen = self.launch.frozen
        if self._is_own:
            for warning in self._held.enter_context(launching(frozen)):
                print_warning(warning)
        for key in (key for key in self._forced if key in scheduled):
            request_refresh(frozen.results.step(key), frozen.launch)
        self._has_started = True
        (self.launch.folder / SCHEDULED).touch()
        # Python looks for modules in the working folder first, and the user's may hold a `datasets.py`.
        with contextlib.chdir(self.launch.folder):
            if frozen.todo:
                self._held.enter_context(warm_processes(frozen, self.launch.plan_file, scheduled, is_local=is_local))
                if not frozen.results.smoke:
                    self._held.enter_context(self._follower())

    def finish(self, *, succeeded: bool) -> None:
        self._held.close()
        self._keep_folder = not succeeded
        if self._is_own and self._has_started:
            conclude(self.launch, succeeded=succeeded)

    def close(self) -> None:
        self._held.close()
        if self._is_own and not self._keep_folder:
            shutil.rmtree(self.launch.folder, ignore_errors=True)

    def _count_waiting(self) -> Counter[str]:
        return Counter(self.launch.frozen.plan.steps[key].kind for key in self.launch.frozen.todo)

    @contextlib.contextmanager
    def _follower(self) -> Iterator[None]:
        """Its own session, so that it outlives a Ctrl-C for long enough to record what was stopped."""
        with tracking_log(self.launch.frozen.results).open("a") as log:
            command = [sys.executable, "-m", "lamina.tracking", "--follow"]
            environment = os.environ | self.launch.environment()
            with subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            ) as process:
                yield
        if process.returncode == 0:
            (self.launch.folder / TRACKED).parent.mkdir(exist_ok=True)
            (self.launch.folder / TRACKED).touch()


def _link_to(folder: Path) -> str:
    link = Path(".snakemake", "lamina", digest_of(str(folder))[:12])
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(folder)
    return str(link)
