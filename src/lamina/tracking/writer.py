"""Making one MLflow run equal to its node."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

from lamina.store.journal import Point
from lamina.tracking.held import (
    IN_STUDY,
    KEY,
    LOGGED,
    MARKS,
    NAME,
    NOTE,
    SYSTEM,
    Held,
    is_ours,
    mark_of,
    packed,
    users_tags,
)
from lamina.tracking.models import Models
from lamina.tracking.node import TEXT_LIMIT, Node, as_key, as_text, millis

_SIGNATURE = "lamina.signature"


class _Values:
    """A node's values, as MLflow spells them."""

    def __init__(self, node: Node) -> None:
        self.params = {as_key(key): as_text(value) for key, value in node.params.items()}
        points = (*node.points, *(point for _, point in node.summary))
        self.points: dict[tuple[str, int], Point] = {(as_key(point.key), point.step): point for point in points}
        self.texts = {NAME: node.name[:250]} | ({NOTE: node.description[:TEXT_LIMIT]} if node.description else {})
        self.marks = {MARKS[key]: mark_of(text) for key, text in self.texts.items()}
        self.names = {f"param:{key}" for key in self.params} | {f"metric:{key}" for key, _ in self.points}
        self.names |= {f"file:{name}" for name in node.artifacts} | {f"data:{rows.split}" for rows in node.data}
        self.names |= {"model"} if node.weights else set()


@dataclass
class _Theirs:
    """What the user had added to a run that is replaced."""

    run: Held | None = None
    tags: dict[str, str] = field(default_factory=dict)
    model_tags: dict[str, str] = field(default_factory=dict)
    params: list[Param] = field(default_factory=list)
    metrics: list[Metric] = field(default_factory=list)


class Writer:
    def __init__(self, client: MlflowClient, experiment: str, runs: dict[str, Held], models: Models) -> None:
        self._client, self._experiment, self._runs, self._models = client, experiment, runs, models
        self._waiting: list[tuple[Held, Node, Held | None]] = []

    def write(self, node: Node, placing: dict[str, str]) -> str:
        """Returns the run's id. Its files wait for `upload`."""
        tags = {key: text[:TEXT_LIMIT] for key, text in node.tags.items()} | placing | {KEY: node.key}
        run = self._runs.get(node.key)
        current: dict[str, Any] = {IN_STUDY: None} | tags | {_SIGNATURE: node.signature}
        if run and run.status == node.status and all(run.tags.get(key) == text for key, text in current.items()):
            return run.id
        values, theirs = _Values(node), _Theirs()
        if run and self._contradicts(run, node, values):
            # MLflow can change neither a param nor a logged value. The old run stays among the deleted ones.
            theirs, run = self._remove(run, values), None
        if run is None:
            ours = {key: text for key, text in tags.items() if is_ours(key)}
            first = values.texts | theirs.tags | ours | values.marks | {LOGGED: packed(values.names)}
            run = self._runs[node.key] = Held(self._client.create_run(self._experiment, millis(node.started), first))
            self._client.log_batch(run.id, theirs.metrics, theirs.params)
        else:
            self._write_tags(run, values, tags)
        self._write_values(run, node, values, theirs)
        if node.status != "RUNNING":
            # MLflow shows the end less the start as the duration.
            self._client.set_terminated(run.id, node.status, run.started + millis(node.seconds))
        elif run.status != node.status:
            self._client.update_run(run.id, status=node.status)
        run.status = node.status
        self._waiting.append((run, node, theirs.run))
        return run.id

    def upload(self) -> None:
        """After all values, so that an artifact store that is out of reach holds none of them up."""
        waiting, self._waiting = self._waiting, []
        for run, node, replaced in waiting:
            if node.weights:
                self._models.finish(run, node.weights)
            for name, content in node.artifacts.items():
                if isinstance(content, Path):
                    folder = PurePosixPath(name).parent
                    self._client.log_artifact(run.id, str(content), str(folder) if folder.name else None)
                else:
                    self._client.log_text(run.id, content(), name)
            if replaced:
                self._copy_users_files(replaced, run)
            # The signature goes last, so that a run whose writing was cut short is written again.
            self._client.set_tag(run.id, _SIGNATURE, node.signature)
            run.tags[_SIGNATURE] = node.signature

    def _copy_users_files(self, replaced: Held, run: Held) -> None:
        for file in self._client.list_artifacts(replaced.id):
            if not replaced.owns(f"file:{file.path}"):
                with tempfile.TemporaryDirectory() as scratch:
                    self._client.log_artifact(run.id, self._client.download_artifacts(replaced.id, file.path, scratch))

    def _contradicts(self, run: Held, node: Node, values: _Values) -> bool:
        """Whether the run holds a value that differs from the node's, or one of lamina's that a settled node lacks."""
        while run.unread:
            history = self._client.get_metric_history(run.id, key := run.unread.pop())
            if key.startswith(SYSTEM):
                run.sampled[key] = {metric.timestamp for metric in history}
            else:
                run.points |= {(key, metric.step): metric.value for metric in history}
        settled = node.status != "RUNNING"
        if settled and (run.logged or set()) - values.names:
            return True
        splits, data = {split for split, _ in run.data}, ((rows.split, rows.digest) for rows in node.data)
        if self._models.differs(run, node.weights) or any(at[0] in splits and at not in run.data for at in data):
            return True
        return any(
            values.params[key] != text if key in values.params else settled and run.owns(f"param:{key}")
            for key, text in run.params.items()
        ) or any(
            values.points[at].value != value if at in values.points else settled and run.owns(f"metric:{at[0]}")
            for at, value in run.points.items()
        )

    def _remove(self, run: Held, values: _Values) -> _Theirs:
        def is_theirs(name: str) -> bool:
            return name not in values.names and not run.owns(name) and not name.startswith(f"metric:{SYSTEM}")

        data = self._client.get_run(run.id).data
        params = [Param(key, text) for key, text in data.params.items() if is_theirs(f"param:{key}")]
        metrics = [
            Metric(key, metric.value, metric.timestamp, metric.step)
            for key in data.metrics
            if is_theirs(f"metric:{key}")
            for metric in self._client.get_metric_history(run.id, key)
        ]
        theirs = _Theirs(run, users_tags(data.tags), self._models.remove(run), params, metrics)
        self._client.delete_run(run.id)
        return theirs

    def _write_tags(self, run: Held, values: _Values, tags: dict[str, str]) -> None:
        """Before the values, so that none is ever there without the record that it is lamina's."""
        marks = dict(values.marks)
        if not marks.items() <= run.tags.items():
            theirs = users_tags(self._client.get_run(run.id).data.tags)
            marks |= {key: text for key, text in values.texts.items() if key not in theirs}
        held = {f"param:{key}" for key in run.params} | {f"metric:{key}" for key, _ in run.points}
        run.logged = (held if run.logged is None else run.logged) | values.names
        wanted = tags | marks | {LOGGED: packed(run.logged)}
        self._client.log_batch(run.id, tags=[RunTag(*tag) for tag in wanted.items() - run.tags.items()])
        for key in [key for key in run.tags if is_ours(key) and key not in {*wanted, _SIGNATURE, *MARKS.values()}]:
            self._client.delete_tag(run.id, key)
            del run.tags[key]
        run.tags |= wanted

    def _write_values(self, run: Held, node: Node, values: _Values, theirs: _Theirs) -> None:
        inputs = [
            DatasetInput(
                Dataset(
                    rows.name[:500],
                    rows.digest,
                    source_type="local",
                    source=json.dumps({"uri": rows.folder}),
                    profile=json.dumps({"num_rows": rows.count}),
                ),
                [InputTag("mlflow.data.context", rows.split)],
            )
            for rows in node.data
            if (rows.split, rows.digest) not in run.data
        ]
        if inputs:
            self._client.log_inputs(run.id, inputs)
            run.data |= {(rows.split, rows.digest) for rows in node.data}
        known = set(run.outputs)
        model = self._models.write(run, node.weights, values.params, theirs.model_tags) if node.weights else None
        named = {rows.split: {"dataset_name": rows.name[:500], "dataset_digest": rows.digest} for rows in node.data}
        links: dict[tuple[str, int], dict[str, Any]] = {
            (as_key(point.key), 0): {"model_id": model, **named.get(split, {})}
            for split, point in node.summary
            if model
        }
        metrics = [
            Metric(at[0], point.value, millis(point.time), point.step, **links.get(at, {}))
            for at, point in values.points.items()
            if at not in run.points or (at in links and model not in known)
        ]
        params = [Param(key, text) for key, text in values.params.items() if key not in run.params]
        self._client.log_batch(run.id, [*metrics, *_new_samples(run, node)], params)
        run.params |= values.params
        run.points |= {at: point.value for at, point in values.points.items()}


def _new_samples(run: Held, node: Node) -> Iterator[Metric]:
    """System metrics only log the work done, so those of a redone step are added, and contradict nothing."""
    for point in sorted(node.usage, key=lambda point: point.time):
        times = run.sampled.setdefault(key := SYSTEM + point.key, set())
        if (time := millis(point.time)) not in times:
            yield Metric(key, point.value, time, len(times))
            times.add(time)
