"""What an entry point is given."""

import contextlib
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lamina.errors import InputError, Notice
from lamina.progress import reporting_to
from lamina.registry import loading_plugins, resolve
from lamina.store.digests import Digests
from lamina.store.disk import disk_fault
from lamina.store.journal import Journal, Outcome
from lamina.store.layout import StepFolder
from lamina.store.manifest import read_manifest
from lamina.store.rows import write_rows
from lamina.study.analysis import Analysis
from lamina.study.frozen import FrozenPlan
from lamina.study.plan.code import StepCode
from lamina.study.plan.requests import Need
from lamina.study.plugins import PluginLoader
from lamina.study.schema.base import S
from lamina.study.state import as_read_by
from lamina.study.step import TABLES, Kind, Step


@dataclass(frozen=True)
class Job:
    frozen: FrozenPlan
    step: Step
    out: Path
    """An empty folder. What is in it at the end becomes the step's result."""
    journal: Journal
    threads: int
    _located: dict[str, list[Path]] = field(default_factory=dict)

    def spec(self, schema: type[S]) -> S:
        """The step's settings, as the model that the planner made them from."""
        return self.step.spec(schema)

    @property
    def kind(self) -> Kind:
        return self.frozen.plan.kinds[self.step.kind]

    @property
    def code(self) -> StepCode:
        return self.frozen.plan.code[self.step.key]

    def analyses(self) -> list[Analysis]:
        """Those that work in this step."""
        return [resolve(reference) for reference in self.code.analyses]

    def write(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Add rows to one of the study's tables. They hold no run ids or labels, since studies share the step."""
        if table not in TABLES and not any(table in analysis.tables for analysis in self.analyses()):
            raise InputError(f"the step writes to '{table}', which is not among its analysis's `tables`; add it")
        write_rows(self.out, table, rows)

    def has(self, role: str) -> bool:
        return role in self.step.inputs

    @property
    def need(self) -> Need:
        return self.frozen.plan.needs[self.step.key]

    @property
    def gpus(self) -> int:
        return self.need.gpus or 0

    @property
    def folder(self) -> StepFolder:
        return self.frozen.results.step(self.step.key)

    def input(self, role: str) -> Path:
        return self.frozen.results.step(self.step.inputs[role]).path

    def locate(self, digest: str, fits: Callable[[list[Path]], bool] = bool) -> list[Path]:
        """The user's files with this digest: the first copy that `fits`. They are checked again when the step ends."""
        copies = ([Path(path) for path in copy] for copy in self.frozen.plan.locations[digest])
        paths = next(filter(fits, copies))
        self._check(digest, paths)
        self._located[digest] = paths
        return paths

    def _check(self, digest: str, paths: list[Path]) -> None:
        try:
            unchanged = Digests(self.frozen.results).of(paths) == digest
        except OSError:
            unchanged = False
        if not unchanged:
            raise InputError(
                f"{', '.join(map(str, paths[:3]))} changed or moved after the study was planned; run again"
            )

    def input_digests(self) -> dict[str, str]:
        digests = {}
        for key in self.step.inputs.values():
            if (manifest := read_manifest(self.frozen.results.step(key))) is None:
                raise RuntimeError(f"the input {key} has no result; run again")
            digests[key] = as_read_by(self.frozen.plan, self.step, key, manifest)
        return digests

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Within this, plug-ins load, and notices and progress reach the journal. Then the user's files are checked."""

        def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
            print(f"{category.__name__}: {message}", file=sys.stderr)
            if issubclass(category, Notice):
                self.journal.notice(str(message))

        plugins = PluginLoader(self.frozen.plan.plugins)
        with warnings.catch_warnings(), plugins, loading_plugins(plugins.load):
            warnings.simplefilter("always", Notice)
            warnings.showwarning = show
            with reporting_to(self.journal.progress):
                yield
            plugins.check()
        for digest, paths in self._located.items():
            self._check(digest, paths)


def describe_failure(error: BaseException, where: Path) -> tuple[Outcome, str]:
    """`where` is the folder that the job was writing in."""
    if fault := disk_fault(error, where):
        return "failed", fault
    if isinstance(error, InputError):
        return "refused", str(error)
    return "failed", "".join(traceback.format_exception_only(error)).strip()
