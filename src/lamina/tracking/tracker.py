"""The one writer of MLflow."""

import sys

from mlflow import MlflowClient

from lamina.study.frozen import FrozenPlan
from lamina.tracking import target
from lamina.tracking.mirror import Mirror
from lamina.tracking.nodes import Journals
from lamina.tracking.view import view_of


class Tracker:
    def __init__(self, frozen: FrozenPlan) -> None:
        self._frozen = frozen
        self._journals = Journals(frozen)
        self._mirrors: dict[str, Mirror] = {}

    def sync(self, *, final: bool) -> bool:
        try:
            with target.writer_lock(self._frozen.results):
                self._sync(final)
        except Exception as error:
            # What MLflow holds is unknown now, so it is read again next time.
            self._mirrors.clear()
            print(target.without_credentials(f"MLflow was not updated: {error!r}"), file=sys.stderr, flush=True)
            return False
        return True

    def _sync(self, final: bool) -> None:
        frozen, server = self._frozen, target.own_server()
        self._journals.read()
        for study in frozen.plan.studies:
            if study.name not in self._mirrors:
                if not server:
                    target.adopt_database(frozen.results)
                target.mark(frozen, study, complete=False)
                target.keep_plan(frozen, study)
                artifacts = None if server else target.artifact_location(frozen.results, study.name)
                self._mirrors[study.name] = Mirror(MlflowClient(server or target.EMBEDDED_URI), study.name, artifacts)
            nodes = self._journals.nodes(study, final=final)
            self._mirrors[study.name].show(view_of(study, nodes), replace=not study.only)
            self._mirrors[study.name].sync(nodes)
            if final and not study.only:
                self._mirrors[study.name].retire(nodes, {"study", *(run.id for run in study.runs)})
            if final:
                target.mark(frozen, study, complete=all(node.status == "FINISHED" for node in nodes))
