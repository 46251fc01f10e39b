"""Logged models. Each is what MLflow calls external: it says where its weights are in the store, and has no copy."""

import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import yaml
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException

from lamina.tracking.held import Held, is_ours
from lamina.tracking.node import WEIGHTS, Weights

_DIGEST, _EXTERNAL = "lamina.digest", "mlflow.model.isExternal"


def pages(search: Callable[..., Any], experiment: str) -> Iterator[Any]:
    token = None
    while True:
        page = search([experiment], page_token=token)
        yield from page
        if not (token := page.token):
            return


class Models:
    """Those of one experiment, by the id of their run."""

    def __init__(self, client: MlflowClient, experiment: str, runs: Collection[str]) -> None:
        self._client, self._experiment = client, experiment
        self._models: dict[str, Any] = {}
        self._supported = True
        try:
            found = list(pages(client.search_logged_models, experiment))
        except MlflowException as error:
            if error.error_code != "ENDPOINT_NOT_FOUND":
                raise
            found, self._supported = [], False  # A server from before MLflow 3.
        for model in (model for model in found if _DIGEST in model.tags):
            if model.source_run_id in runs and model.source_run_id not in self._models:
                self._models[model.source_run_id] = model
            else:
                client.delete_logged_model(model.model_id)

    def differs(self, run: Held, weights: Weights | None) -> bool:
        return bool(weights and run.id in self._models and self._models[run.id].tags[_DIGEST] != weights.digest)

    def remove(self, run: Held) -> dict[str, str]:
        """Returns the tags that users gave its model."""
        if (model := self._models.pop(run.id, None)) is None:
            return {}
        tags = self._client.get_logged_model(model.model_id).tags
        self._client.delete_logged_model(model.model_id)
        return {key: text for key, text in tags.items() if not is_ours(key)}

    def write(self, run: Held, weights: Weights, params: dict[str, str], theirs: dict[str, str]) -> str | None:
        """Returns the model's id."""
        if not self._supported:
            return None
        tags = {WEIGHTS: str(weights.folder), _DIGEST: weights.digest, _EXTERNAL: "true"}
        if (model := self._models.get(run.id)) is None:
            name = re.sub(r"""[/:.%"']""", "_", weights.name)[:250]
            source = {key: text for key, text in run.tags.items() if key.startswith("mlflow.source.")}
            model = self._client.create_logged_model(self._experiment, name, run.id, theirs | source | tags, params)
            self._models[run.id] = model
        elif model.tags.get(WEIGHTS) != tags[WEIGHTS]:
            self._client.set_logged_model_tags(model.model_id, tags)
            model.tags.update(tags)
        if model.model_id not in run.outputs:
            self._client.log_outputs(run.id, [LoggedModelOutput(model.model_id, 0)])
            run.outputs.add(model.model_id)
        return str(model.model_id)

    def finish(self, run: Held, weights: Weights) -> None:
        """Upload its `MLmodel` file, without which MLflow's registry does not take it."""
        if (model := self._models.get(run.id)) is None or model.status == "READY":
            return
        about = {_EXTERNAL: True, "folder_within_results": weights.within_results, "sha256": weights.files}
        record = {"flavors": {}, "model_id": model.model_id, "run_id": run.id, "metadata": about}
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "MLmodel").write_text(yaml.safe_dump(record))
            self._client.log_model_artifacts(model.model_id, scratch)
        self._models[run.id] = self._client.finalize_logged_model(model.model_id, "READY")
