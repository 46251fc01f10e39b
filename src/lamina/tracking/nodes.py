"""What MLflow should show for a study, worked out from the plan and the journals alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lamina.data.prepared import SUMMARY_FILE
from lamina.store.journal import Attempt, JournalReader
from lamina.store.layout import snapshot_folder
from lamina.store.manifest import Manifest, read_manifest
from lamina.store.records import digest_of, read_record
from lamina.store.skipped import ending_of
from lamina.study.frozen import FrozenPlan
from lamina.study.plan.build import RunPlan, StudyPlan
from lamina.study.step import KINDS
from lamina.tracking.cells import curves_of, describe, params_of, summarise
from lamina.tracking.figures import figures_of
from lamina.tracking.node import Node, Rows, Weights

_STATUS = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED", "refused": "FAILED"}


class Journals:
    """The attempts that the plan's steps stand on, followed as they grow."""

    def __init__(self, frozen: FrozenPlan) -> None:
        self._frozen = frozen
        self._readers = {key: JournalReader(frozen.results.step(key).journal) for key in frozen.plan.steps}
        self._shown: dict[str, Attempt] = {}
        self._manifests: dict[str, Manifest] = {}
        """Of the finished steps."""

    def read(self) -> None:
        for key, step in self._frozen.plan.steps.items():
            known = self._shown.get(key)
            if known is None or known.outcome != "finished":
                ready = all(self._is_finished(other) for other in step.inputs.values())
                if ready and (attempt := self._current(key)):
                    self._shown[key] = attempt
                    if attempt.outcome == "finished" and (manifest := read_manifest(self._frozen.results.step(key))):
                        self._manifests[key] = manifest

    def nodes(self, study: StudyPlan, *, final: bool) -> list[Node]:
        """`final`: the launch is over, so whatever has not finished never will."""
        # A step's metrics go to the runs that it is about, or else to the first child that stands for it.
        placed = {key for run in study.runs for key in run.own_steps}
        nodes = [self._run(run, self._children(run.id, run.steps, placed, final), final) for run in study.runs]
        whole = self._study(study, self._children("study", study.shared_steps, placed, final), final)
        return [node for node in (*nodes, whole) if node.children]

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

    def _study(self, study: StudyPlan, children: list[Node], final: bool) -> Node:
        node = replace(
            self._parent("study", "report and figures", study.shared_steps, children, final),
            tags={"lamina.kind": "study"} | self._source(study.report),
            description="The study's report, figures and tables are under Artifacts.",
        )
        if (manifest := self._manifests.get(study.report)) is None:
            return node
        folder = self._frozen.results.step(study.report).path
        names = [name for name in manifest.outputs if not name.endswith((".parquet", ".json"))]
        return replace(node, params={"report": manifest.attempt}, artifacts={name: folder / name for name in names})

    def _run(self, run: RunPlan, children: list[Node], final: bool) -> Node:
        node, store = self._parent(run.id, run.title, run.steps, children, final), self._frozen.results
        own = {key: self._shown[key].points for key in run.own_steps if key in self._shown}
        finished = [key for key in own if self._is_finished(key)]
        tags = {"lamina.kind": "run", "lamina.run": run.id} | self._source(run.training or run.own_steps[0])
        if ending := next(filter(None, (ending_of(store.step(key).path) for key in finished)), None):
            tags |= {"lamina.state": ending.state, "lamina.reason": ending.reason}
        elif set(finished) == set(run.own_steps):
            tags["lamina.state"] = "done"
        # Curves wait for the `analyse` step, whose points show how deep the model is.
        analysed = next((store.step(key).path for key in finished if key.startswith("analyse/")), None)
        curves = curves_of(point for key in finished for point in own[key]) if analysed else {}
        if node.status != "RUNNING":
            node = replace(node, artifacts=figures_of(run.title, curves, own.get(run.training or "", ()), analysed))
        return replace(
            node,
            params=params_of(run),
            tags=tags,
            points=[point for points in own.values() for point in points],
            summary=list(summarise(curves)),
            description=describe(run, ending),
            data=list(self._data(run)),
            weights=self._weights(run),
        )

    def _data(self, run: RunPlan) -> Iterator[Rows]:
        for split, (name, key) in run.splits.items():
            if manifest := self._manifests.get(key):
                count = read_record(self._frozen.results.step(key).path / SUMMARY_FILE)["rows"]
                yield Rows(name, split, digest_of(manifest.outputs)[:16], count, f"store/{key}")

    def _weights(self, run: RunPlan) -> Weights | None:
        """None also for a training that diverged or was skipped."""
        if not run.training or (manifest := self._manifests.get(run.training)) is None:
            return None
        results, within = self._frozen.results, snapshot_folder(Path(), run.snapshot)
        files = {
            path.name: output["sha256"]
            for name, output in manifest.outputs.items()
            if (path := Path(name)).parent == within and path.suffix == ".safetensors"
        }
        folder = results.step(run.training).path / within
        return Weights(run.title, folder, folder.relative_to(results.root).as_posix(), files) if files else None

    def _source(self, key: str) -> dict[str, str]:
        """Where the step was launched from when it did its work, under MLflow's names."""
        source = self._shown[key].source if key in self._shown else {}
        tags = {f"mlflow.source.{'git.' * (name != 'name')}{name}": text for name, text in source.items()}
        version = self._manifests[key].environment.get("lamina") if key in self._manifests else None
        return tags | ({"lamina.version": version} if version else {})

    def _parent(self, key: str, name: str, steps: Sequence[str], children: list[Node], final: bool) -> Node:
        """A node with only what follows from its steps."""
        statuses = {child.status for child in children}
        if len(children) == len(steps) and statuses == {"FINISHED"}:
            status = "FINISHED"
        elif "FAILED" in statuses:
            status = "FAILED"
        else:
            status = "KILLED" if final and "RUNNING" not in statuses else "RUNNING"
        started = min((child.started for child in children), default=0.0)
        seconds = sum(child.seconds for child in children)
        usage = [point for step in steps if step in self._shown for point in self._shown[step].usage]
        return Node(key, name, status, started, seconds, {}, {}, usage=usage, children=children)

    def _children(self, parent: str, steps: Sequence[str], placed: set[str], final: bool) -> list[Node]:
        children = [self._child(parent, key, final, measured=key not in placed) for key in steps if key in self._shown]
        placed.update(steps)
        return children

    def _child(self, parent: str, key: str, final: bool, *, measured: bool) -> Node:
        step, attempt = self._frozen.plan.steps[key], self._shown[key]
        status, error = _STATUS[attempt.outcome], attempt.error
        if final and status == "RUNNING" and not self._frozen.results.step(key).has_writer():
            status, error = "FAILED", "the job was killed"
        tags = {"lamina.kind": "step", "lamina.step": step.kind, "lamina.id": step.id} | self._source(key)
        # Under their own prefix, so that a filter on a setting finds runs and not their steps.
        params = {f"step.{name}": value for name, value in attempt.params.items()} | {"attempt": attempt.id}
        tags |= {"lamina.error": error} if error else {}
        name = f"{step.kind} {step.slug}" if step.slug != step.kind else step.kind
        # Likewise, so that the training that a run starts from joins no chart of the runs' own.
        prefix = "step/" if step.kind in KINDS else ""
        points = [point._replace(key=prefix + point.key) for point in attempt.points] if measured else []
        return Node(f"{parent}/{key}", name, status, attempt.started, attempt.seconds, params, tags, points)
