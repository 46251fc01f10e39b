"""Making one MLflow experiment equal to a list of nodes, with no duplicate and no stale value."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from lamina.tracking.nodes import Node

_KEY, _SIGNATURE, _IN_STUDY, _PARENT = "lamina.key", "lamina.signature", "lamina.in_study", "mlflow.parentRunId"
_NOTE = "mlflow.note.content"
_BATCH_METRICS, _BATCH_PARAMS, _TEXT_LIMIT = 800, 100, 5_000


@dataclass
class _Run:
    """What MLflow holds of one run."""

    id: str
    params: dict[str, str]
    tags: dict[str, str]
    running: bool = False
    unread: list[str] = field(default_factory=list)
    """Metrics whose history has not been fetched."""
    points: dict[tuple[str, int], float] = field(default_factory=dict)


class Mirror:
    def __init__(self, client: MlflowClient, name: str, artifact_location: str | None) -> None:
        self._client = client
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            self._experiment = client.create_experiment(name, artifact_location)
        else:
            self._experiment = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":
                client.restore_experiment(self._experiment)
        self._runs: dict[str, _Run] = {}
        for run in list(self._search()):
            if (key := run.data.tags.get(_KEY)) in self._runs:
                client.delete_run(run.info.run_id)  # Made twice, by a request whose answer was lost.
            elif key:
                self._runs[key] = _Run(
                    run.info.run_id,
                    run.data.params,
                    run.data.tags,
                    run.info.status == "RUNNING",
                    list(run.data.metrics),
                )

    def sync(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            parent = self._write(node, {_IN_STUDY: "true"})
            for child in node.children:
                self._write(child, {_PARENT: parent})

    def retire(self, nodes: Sequence[Node], planned: Collection[str]) -> None:
        """Runs that the study no longer has are marked and kept. Steps that its runs no longer have are removed."""
        parents = {node.key for node in nodes}
        children = {child.key for node in nodes for child in node.children}
        for key, run in list(self._runs.items()):
            parent, _, step = key.partition("/")
            if step and parent in parents and key not in children:
                self._client.delete_run(self._runs.pop(key).id)
                continue
            if parent not in parents and run.running:
                self._client.set_terminated(run.id, "KILLED")
                run.running = False
            if not step and key not in planned and run.tags.get(_IN_STUDY) != "false":
                self._client.set_tag(run.id, _IN_STUDY, "false")
                run.tags[_IN_STUDY] = "false"

    def _search(self) -> Iterator[Any]:
        token = None
        while True:
            page = self._client.search_runs([self._experiment], max_results=1_000, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _write(self, node: Node, placing: dict[str, str]) -> str:
        tags = {key: text[:_TEXT_LIMIT] for key, text in node.tags.items()} | placing
        marks = tags | {_SIGNATURE: node.signature}
        run = self._runs.get(node.key)
        if run and marks.items() <= run.tags.items() and run.running == (node.status == "RUNNING"):
            return run.id
        params = {_name(key): _text(value) for key, value in node.params.items()}
        points = {(_name(point.key), point.step): point for point in node.points}
        if run and self._contradicts(run, params, {at: p.value for at, p in points.items()}, node.status != "RUNNING"):
            # MLflow can change neither a param nor a logged value. The old run stays among the deleted ones.
            theirs = self._client.get_run(run.id).data.tags
            tags |= {
                key: text for key, text in theirs.items() if key == _NOTE or not key.startswith(("lamina.", "mlflow."))
            }
            self._client.delete_run(run.id)
            run = None
        if run is None:
            made = self._client.create_run(self._experiment, _millis(node.started), tags | {_KEY: node.key}, node.name)
            run = self._runs[node.key] = _Run(made.info.run_id, {}, {})
        new_params = [Param(key, text) for key, text in params.items() if key not in run.params]
        new_points = [
            Metric(at[0], p.value, _millis(p.time), p.step) for at, p in points.items() if at not in run.points
        ]
        for start in range(0, len(new_params), _BATCH_PARAMS):
            self._client.log_batch(run.id, params=new_params[start : start + _BATCH_PARAMS])
        for start in range(0, len(new_points), _BATCH_METRICS):
            self._client.log_batch(run.id, metrics=new_points[start : start + _BATCH_METRICS])
        for name, path in node.artifacts.items():
            folder = PurePosixPath(name).parent
            self._client.log_artifact(run.id, str(path), str(folder) if folder.name else None)
        if node.status == "RUNNING":
            self._client.update_run(run.id, status=node.status)
        else:
            self._client.set_terminated(run.id, node.status, _millis(node.ended or node.started))
        # The signature goes last, so that a run whose writing was cut short is written again.
        named = marks | {"mlflow.runName": node.name[:250]}
        self._client.log_batch(run.id, tags=[RunTag(key, text) for key, text in named.items()])
        run.params |= params
        run.points |= {at: point.value for at, point in points.items()}
        run.tags |= marks
        run.running = node.status == "RUNNING"
        return run.id

    def _contradicts(
        self, run: _Run, params: dict[str, str], points: dict[tuple[str, int], float], settled: bool
    ) -> bool:
        """Whether the run holds a value that differs from the node's, or that a settled node lacks."""
        while run.unread:
            run.points |= {(m.key, m.step): m.value for m in self._client.get_metric_history(run.id, run.unread.pop())}
        held: dict[Any, Any] = {**run.params, **run.points}
        wanted: dict[Any, Any] = {**params, **points}
        return any(wanted[key] != value if key in wanted else settled for key, value in held.items())


def _name(key: str) -> str:
    """MLflow takes few characters in a key, and wants it to be a plain relative path."""
    return re.sub(r"[^\w\-.:/ ]|^[./]|(?<=/)[./]|/$", "_", key)[:250]


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_TEXT_LIMIT]


def _millis(seconds: float) -> int:
    return round(seconds * 1000)
