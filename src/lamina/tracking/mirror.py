"""Making one MLflow experiment equal to a list of nodes, with no duplicate and no stale value."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from mlflow import MlflowClient

from lamina.tracking.held import IN_STUDY, KEY, LOGGED, NAME, PARENT, Held, users_tags
from lamina.tracking.models import Models, pages
from lamina.tracking.node import Node
from lamina.tracking.view import VIEW_TAG
from lamina.tracking.writer import Writer

_KIND = "mlflow.experimentKind"


class Mirror:
    def __init__(self, client: MlflowClient, name: str, artifact_location: str | None) -> None:
        self._client = client
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            experiment = client.get_experiment(client.create_experiment(name, artifact_location))
        self._experiment: str = experiment.experiment_id
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(self._experiment)
        if _KIND not in experiment.tags:
            # Or else the UI takes it for one about LLM traces, and shows no run.
            client.set_experiment_tag(self._experiment, _KIND, "custom_model_development")
        self._view: dict[str, Any] | None = None
        self._runs: dict[str, Held] = {}
        for run in list(pages(client.search_runs, self._experiment)):
            if (key := run.data.tags.get(KEY)) in self._runs:
                client.delete_run(run.info.run_id)  # Made twice, by a request whose answer was lost.
            elif key:
                self._runs[key] = Held(run)
        self._repeating = self._find_repeating()
        models = Models(client, self._experiment, {run.id for run in self._runs.values()})
        self._writer = Writer(client, self._experiment, self._runs, models)

    def show(self, view: dict[str, Any], *, replace: bool) -> None:
        """Save the view, unless the user has saved their own changes to it, which gives it a later date."""
        if view == self._view:
            return
        experiment = self._client.get_experiment(self._experiment)
        old, date = json.loads(experiment.tags.get(VIEW_TAG, "{}")), experiment.creation_time or 0
        new = {"name": "Axes and layers", "createdAt": date, "updatedAt": date, "state": json.dumps(view)}
        if not old or (replace and old != new and old.get("updatedAt") == date):
            self._client.set_experiment_tag(self._experiment, VIEW_TAG, json.dumps(new))
        self._view = view

    def sync(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            parent = self._writer.write(node, {IN_STUDY: "true"})
            for child in node.children:
                self._writer.write(child, {PARENT: parent})
        self._writer.upload()

    def retire(self, nodes: Sequence[Node], planned: Collection[str]) -> None:
        """Runs that the study no longer has are marked and kept.

        Steps that its runs no longer have are removed, unless the user has written on them.
        """
        parents = {node.key for node in nodes}
        children = {child.key for node in nodes for child in node.children}
        for key, run in list(self._runs.items()):
            parent, _, step = key.partition("/")
            if key in parents or key in children:
                continue
            tags = {IN_STUDY: "false"} if not step and key not in planned else {}
            if step and parent in parents:
                if not users_tags(self._client.get_run(run.id).data.tags).keys() - {NAME}:
                    self._client.delete_run(self._runs.pop(key).id)
                    continue
                tags = {IN_STUDY: "false", PARENT: self._runs[parent].id}
            if run.status == "RUNNING":
                self._client.set_terminated(run.id, "KILLED")
                run.status = "KILLED"
            if key in self._repeating and LOGGED not in run.tags:
                seconds = (run.ended - run.started) / 1000
                bare = Node(key, run.tags[NAME], run.status, run.started / 1000, seconds, run.params, run.tags)
                self._writer.write(bare, tags)
                continue
            for name, text in tags.items() - run.tags.items():
                self._client.set_tag(run.id, name, text)
                run.tags[name] = text
        self._writer.upload()

    def _find_repeating(self) -> set[str]:
        """Steps that hold the metrics of their run, as they did before lamina kept a record of what it logged."""
        steps: dict[str, dict[str, Held]] = {}
        for key, run in self._runs.items():
            if "/" in key:
                steps.setdefault(key.partition("/")[0], {})[key] = run
        repeating = set()
        for key, run in self._runs.items():
            if "/" not in key:
                repeating |= {name for name, step in steps.get(key, {}).items() if {*step.unread} & {*run.unread}}
                if LOGGED not in run.tags:
                    run.infer_logged(steps.get(key, {}).values())
        return repeating
