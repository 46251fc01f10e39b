"""Where MLflow's data goes, and whether it is up to date. Imports no mlflow, so the launcher can ask."""

import contextlib
import os
import re
import shutil
import sqlite3
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from lamina.store.layout import Results
from lamina.store.manifest import read_manifest
from lamina.store.records import digest_of, write_atomically
from lamina.study.frozen import FrozenPlan
from lamina.study.plan.build import StudyPlan
from lamina.tracking.node import FORM, WEIGHTS
from lamina.tracking.view import VIEW_TAG

EMBEDDED_URI = "sqlite:///mlflow.db"
"""Relative to the results folder, whose own path may hold characters that a URI cannot."""

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # By default a server that is down is retried for minutes. The next pass is the retry.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
"""Must be in the environment before mlflow is imported."""


def own_server() -> str | None:
    """The user's own tracking URI, if they set one."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def without_credentials(text: str) -> str:
    """Without the user and password of any URI in it, nor the tracking URI's password on its own."""
    password = urlsplit(own_server() or "").password or ""
    for secret in filter(None, (password, unquote(password))):
        text = text.replace(secret, "***")
    return re.sub(r"(?<=://)[^/\s]*@", "***@", text)


def writer_lock(results: Results) -> FileLock:
    """Launches that share a results folder take turns, since SQLite fails when several create it at once."""
    results.scratch.mkdir(parents=True, exist_ok=True)
    return FileLock(results.scratch / "mlflow.lock")


def tracking_log(results: Results) -> Path:
    return results.scratch / "tracking.log"


def artifact_location(results: Results, study: str) -> str:
    return (results.mlflow_artifacts / digest_of(study)[:12]).as_uri()


def adopt_database(results: Results) -> None:
    """MLflow stores absolute paths. Point them here, in case the results folder was moved or copied."""
    if not results.mlflow_database.exists():
        shutil.rmtree(_stamps(results), ignore_errors=True)
        return
    artifacts = results.mlflow_artifacts.as_uri()
    places = [
        ("experiments", "artifact_location", "TRUE", artifacts),
        ("runs", "artifact_uri", "TRUE", artifacts),
        ("logged_models", "artifact_location", "TRUE", artifacts),
        ("model_versions", "storage_location", "storage_location IS NOT NULL", artifacts),
        ("logged_model_tags", "tag_value", f"tag_key = '{WEIGHTS}'", str(results.store)),
    ]
    with contextlib.closing(sqlite3.connect(results.mlflow_database, timeout=60)) as database, database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        for table, column, where, here in (place for place in places if place[0] in tables):
            query = f"SELECT rowid, {column} FROM {table} WHERE {where}"
            for row, path in database.execute(query).fetchall():
                _, found, rest = path.rpartition(f"/{here.rpartition('/')[2]}/")
                if found and path != f"{here}/{rest}":
                    database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (f"{here}/{rest}", row))


def experiments(results: Results) -> list[tuple[int, str, bool]]:
    """The id and name of each study in the embedded store, and whether it has lamina's saved view."""
    query = """
        SELECT experiment_id, name, experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = ?)
        FROM experiments WHERE experiment_id > 0 AND lifecycle_stage = 'active'
    """
    with contextlib.closing(sqlite3.connect(results.mlflow_database, timeout=60)) as database:
        return database.execute(query, (VIEW_TAG,)).fetchall()


def is_behind(frozen: FrozenPlan) -> bool:
    """Whether MLflow may lack something that the journals hold. A user's own server is always asked."""
    if own_server() or not frozen.results.mlflow_database.exists():
        return True
    stamps = ((_stamps(frozen.results) / study.name, study) for study in frozen.plan.studies)
    return any(not path.exists() or path.read_text() != _state(frozen, study) for path, study in stamps)


def mark(frozen: FrozenPlan, study: StudyPlan, *, complete: bool) -> None:
    """Record whether the embedded store shows the whole study, finished."""
    if not own_server():
        write_atomically(_stamps(frozen.results) / study.name, _state(frozen, study).encode() if complete else b"")


def keep_plan(frozen: FrozenPlan, study: StudyPlan) -> None:
    """From this and the journals, the study's runs can be written again without its file or its data."""
    path = _plans(frozen.results) / study.name
    if not own_server() and not (study.only and path.exists()):
        replace(frozen, plan=replace(frozen.plan, studies=[study])).save(path)


def lost_plans(results: Results) -> list[Path]:
    """The kept plans of the studies that still have a folder, and that the embedded store has never been given."""
    plans = sorted(_plans(results).glob("*"))
    return [path for path in plans if results.study(path.name).is_dir() and not (_stamps(results) / path.name).exists()]


def _plans(results: Results) -> Path:
    return results.scratch / "tracked-plans"


def _stamps(results: Results) -> Path:
    return results.scratch / "tracked"


def _state(frozen: FrozenPlan, study: StudyPlan) -> str:
    manifests = (read_manifest(frozen.results.step(key)) for key in study.steps)
    return digest_of([FORM, str(frozen.results.root), [manifest and manifest.attempt for manifest in manifests]])
