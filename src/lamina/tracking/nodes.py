"""What MLflow should show for a study, worked out from the plan and the journals alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lamina.store.journal import Attempt, JournalReader, Point
from lamina.store.manifest import read_manifest
from lamina.store.records import digest_of
from lamina.store.skipped import ending_of
from lamina.study.frozen import FrozenPlan
from lamina.study.plan.build import StudyPlan

_STATUS = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED", "refused": "FAILED"}


@dataclass(frozen=True)
class Node:
    """One MLflow run."""

    key: str
    """Unique in its experiment, and kept in a tag, because MLflow's run ids cannot be chosen."""
    name: str
    status: str
    started: float
    ended: float | None
    params: dict[str, Any]
    tags: dict[str, str]
    points: Sequence[Point] = ()
    artifacts: dict[str, Path] = field(default_factory=dict)
    children: Sequence["Node"] = ()

    @property
    def signature(self) -> str:
        """Changes when the run needs writing. Journals only grow, so attempts and a count stand for the points."""
        sources = [child.params["attempt"] for child in self.children]
        return digest_of([self.name, self.status, self.params, self.tags, len(self.points), sources])[:16]


class Journals:
    """The attempts that the plan's steps stand on, followed as they grow."""

    def __init__(self, frozen: FrozenPlan) -> None:
        self._frozen = frozen
        self._readers = {key: JournalReader(frozen.results.step(key).journal) for key in frozen.plan.steps}
        self._shown: dict[str, Attempt] = {}

    def read(self) -> None:
        for key, step in self._frozen.plan.steps.items():
            known = self._shown.get(key)
            if known is None or known.outcome != "finished":
                ready = all(self._is_finished(other) for other in step.inputs.values())
                if ready and (attempt := self._current(key)):
                    self._shown[key] = attempt

    def nodes(self, study: StudyPlan, *, final: bool) -> list[Node]:
        """`final`: the launch is over, so whatever has not finished never will."""
        nodes = []
        for run in study.runs:
            tags = {"lamina.kind": "run", "lamina.run": run.id}
            folders = (self._frozen.results.step(key).path for key in run.own_steps if self._is_finished(key))
            if ending := next(filter(None, map(ending_of, folders)), None):
                tags |= {"lamina.state": ending.state, "lamina.reason": ending.reason}
            else:
                tags |= {"lamina.state": "done"} if all(map(self._is_finished, run.own_steps)) else {}
            points = [point for key in run.own_steps if key in self._shown for point in self._shown[key].points]
            nodes.append(self._parent(run.id, run.title, run.steps, final, params=run.params, tags=tags, points=points))
        params, artifacts = {}, {}
        folder = self._frozen.results.step(study.report)
        if self._is_finished(study.report) and (manifest := read_manifest(folder)):
            params = {"report": manifest.attempt}
            artifacts = {
                name: folder.path / name for name in manifest.outputs if not name.endswith((".parquet", ".json"))
            }
        content = {"params": params, "tags": {"lamina.kind": "study"}, "artifacts": artifacts}
        nodes.append(self._parent("study", "report and figures", study.shared_steps, final, **content))
        return [node for node in nodes if node.children]

    def _is_finished(self, key: str) -> bool:
        return key in self._shown and self._shown[key].outcome == "finished"

    def _current(self, key: str) -> Attempt | None:
        """This launch's attempt if there is one; or else the one that made a valid result. Never a stale one."""
        frozen = self._frozen
        attempts = self._readers[key].attempts()
        if attempts and attempts[-1].launch == frozen.launch:
            return attempts[-1]
        status = frozen.statuses[key]
        if status.state == "todo" and frozen.stored(frozen.plan.steps[key]).state == "todo":
            return None
        if (manifest := read_manifest(frozen.results.step(key))) is None:
            return None
        made = next((attempt for attempt in attempts if attempt.id == manifest.attempt), None)
        if made is None:  # The journal is lost, and the result is not.
            written = frozen.results.step(key).manifest.stat().st_mtime
            made = Attempt(manifest.attempt, manifest.launch, written, {}, ended=written)
        made.outcome = "finished"
        return made

    def _parent(self, key: str, name: str, steps: Sequence[str], final: bool, **content: Any) -> Node:
        children = [self._child(key, step, final) for step in steps if step in self._shown]
        statuses = {child.status for child in children}
        if len(children) == len(steps) and statuses == {"FINISHED"}:
            status = "FINISHED"
        elif "FAILED" in statuses:
            status = "FAILED"
        else:
            status = "KILLED" if final and "RUNNING" not in statuses else "RUNNING"
        started = min((child.started for child in children), default=0.0)
        ended = max((child.ended or child.started for child in children), default=None)
        return Node(key, name, status, started, ended, children=children, **content)

    def _child(self, parent: str, key: str, final: bool) -> Node:
        step, attempt = self._frozen.plan.steps[key], self._shown[key]
        status, error = _STATUS[attempt.outcome], attempt.error
        if final and status == "RUNNING" and not self._frozen.results.step(key).has_writer():
            status, error = "FAILED", "the job was killed"
        tags = {"lamina.kind": "step", "lamina.step": step.kind, "lamina.id": step.id}
        # Under their own prefix, so that a filter on a setting finds runs and not their steps.
        params = {f"step.{name}": value for name, value in attempt.params.items()} | {"attempt": attempt.id}
        tags |= {"lamina.error": error} if error else {}
        name = f"{step.kind} {step.slug}" if step.slug != step.kind else step.kind
        return Node(f"{parent}/{key}", name, status, attempt.started, attempt.ended, params, tags, attempt.points)
