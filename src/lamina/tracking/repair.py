"""The embedded database is only a copy of the journals, so a damaged one is set aside and made again."""

import contextlib
import itertools
import os
import sqlite3
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from lamina.store.layout import Results
from lamina.study.frozen import PLAN_VARIABLE, FrozenPlan
from lamina.tracking import target

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
"""The last is a missing table or an unknown format. A database that is busy or out of reach is not damaged."""


def set_aside_if_damaged(results: Results) -> list[str]:
    """Returns a warning if it was."""
    database = results.mlflow_database
    if not _is_damaged(database):
        return []
    with target.writer_lock(results):
        # Another launch may have been creating it.
        if not _is_damaged(database):
            return []
        names = (database.with_name(f"{database.name}.damaged-{number}") for number in itertools.count(1))
        aside = next(name for name in names if not name.exists())
        for suffix in ("-journal", "-wal", "-shm", ""):
            with contextlib.suppress(FileNotFoundError):
                Path(f"{database}{suffix}").rename(f"{aside}{suffix}")
        target.adopt_database(results)
    return [f"{database} is damaged, so it is rebuilt from the journals; the old file is kept as {aside.name}"]


def restore_studies(results: Results) -> list[str]:
    """Write again, as it last ran, each study that the database has lost. Returns a warning for each failure."""
    warnings = []
    for path in target.lost_plans(results):
        print(f"Rebuilding the MLflow runs of {path.name}", flush=True)
        if not _replay(path, results):
            warnings.append(f"the MLflow runs of '{path.name}' could not be rebuilt; run that study again")
    return warnings


def _replay(path: Path, results: Results) -> bool:
    try:
        frozen = TypeAdapter(FrozenPlan).validate_json(path.read_bytes())
    except ValidationError:
        return False
    with tempfile.TemporaryDirectory() as scratch, target.tracking_log(results).open("a") as log:
        # The results folder may have moved since.
        replace(frozen, results=results).save(plan := Path(scratch, "plan.json"))
        command, environment = [sys.executable, "-m", "lamina.tracking"], os.environ | {PLAN_VARIABLE: str(plan)}
        return subprocess.run(command, env=environment, stdout=log, stderr=log, check=False).returncode == 0


def _is_damaged(database: Path) -> bool:
    if not database.exists():
        return False
    try:
        with contextlib.closing(sqlite3.connect(database, timeout=60)) as opened:
            whole = opened.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
            # MLflow adds its default experiment last, so a database without one was never finished.
            return not (whole and opened.execute("SELECT 1 FROM experiments").fetchone())
    except sqlite3.DatabaseError as error:
        return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE
    except UnicodeDecodeError:  # SQLite's message quotes the damaged bytes.
        return True
