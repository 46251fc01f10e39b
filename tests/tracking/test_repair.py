import contextlib
import os
import sqlite3

import pytest

from lamina.launch.folder import Launch, launching
from lamina.tracking import server
from lamina.tracking.repair import set_aside_if_damaged
from tests.tracking.test_tracking import run_and_track

DAMAGE = {
    "garbage": lambda whole: b"no database" * 500,
    "truncated": lambda whole: whole[: len(whole) // 2],
    "pages": lambda whole: whole[:-8_192] + b"\xff" * 8_192,
    "schema": lambda whole: whole.replace(b"CREATE TABLE", b"CREATE \xffABLE"),
    "empty": lambda whole: b"",
}


def test_a_damaged_database_is_set_aside_whole_and_a_sound_one_stays(lab):
    database = lab.results.mlflow_database
    database.parent.mkdir()
    with contextlib.closing(sqlite3.connect(database)) as opened, opened:
        opened.execute("CREATE TABLE experiments (name TEXT)")
        opened.executemany("INSERT INTO experiments VALUES (?)", [("x" * 100,)] * 500)
    whole = database.read_bytes()
    assert (set_aside_if_damaged(lab.results), database.read_bytes()) == ([], whole)
    for number, damage in enumerate(DAMAGE.values(), 1):
        database.write_bytes(damage(whole))
        assert f"kept as mlflow.db.damaged-{number}" in set_aside_if_damaged(lab.results)[0]
        assert database.with_name(f"mlflow.db.damaged-{number}").read_bytes() == damage(whole)
        assert not database.exists()


@pytest.mark.slow
def test_run_and_ui_rebuild_a_damaged_database_when_nothing_else_is_to_do(lab, monkeypatch):
    study, database = lab.write(), lab.results.mlflow_database

    def metrics():
        with contextlib.closing(sqlite3.connect(database)) as opened:
            return sorted(opened.execute("SELECT key, step, value, timestamp FROM metrics"))

    run_and_track(lab, study)
    before, frozen = metrics(), lab.freeze(study)
    database.write_bytes(DAMAGE["pages"](database.read_bytes()))
    with launching(frozen) as warnings:
        assert "is damaged" in warnings[0]
        assert (frozen.todo, Launch.create(frozen).has_work) == ([], True)

    database.write_bytes(b"")
    study.unlink()
    monkeypatch.chdir(lab.folder)
    monkeypatch.setattr(os, "environ", lab.environment())
    monkeypatch.setattr(os, "execve", lambda *_: None)
    server.serve(lab.results, 0)
    assert metrics() == before != []
