"""After any kill, the same command finishes the study, with the weights of an unbroken run."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.lab import Lab
from tests.launch.test_snakemake import MINE, MODULE
from tests.watch import Tracked, attempts, free_port, is_listening, started, wait_for

pytestmark = pytest.mark.slow

GATED = {
    "plugins": {"gated": f"{Path(__file__).with_name('gate.py')}:gated"},
    "run": {"train": {"objective": "gated", "augment": ["crop"]}, "model_args": {"drop_rate": 0.1}},
    "resources": {"train": {"checkpoint": "0.001s"}},
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("unbroken"))
    study = lab.write(GATED)
    lab.run(study)
    return (lab.folders(study, "train")[0] / "model.safetensors").read_bytes()


@pytest.fixture
def gate(lab):
    (lab.folder / "gate").touch()
    return lab.folder / "gate"


def held_job(lab):
    wait_for((lab.folder / "waiting").exists)
    return int((lab.folder / "waiting").read_text())


@pytest.mark.parametrize("victim", ["job", "everything"])
def test_sigkill_in_mid_epoch(lab, gate, unbroken, victim):
    study = lab.write(GATED)
    (folder,) = lab.folders(study, "train")
    with started(lab, lab.command("run"), TEST_GATE=str(gate)) as launcher:
        job = held_job(lab)
        os.kill(job, signal.SIGKILL) if victim == "job" else os.killpg(launcher.pid, signal.SIGKILL)
        assert launcher.wait() != 0
        assert victim == "everything" or "the job was killed" in launcher.log.read_text()
    assert lab.cli("run").returncode == 0
    assert "resuming after step 5 of 8" in (folder / "log.txt").read_text()
    assert (folder / "model.safetensors").read_bytes() == unbroken
    assert {run.info.status for run in Tracked(lab.results.mlflow_database).all} == {"FINISHED"}


def test_a_forced_training_starts_from_nothing_and_its_retry_goes_on(lab, gate, unbroken):
    lab.run(study := lab.write(GATED))
    (folder,) = lab.folders(study, "train")
    command = lab.command("run", "--", "--forcerun", "train", "--retries", "1")
    with started(lab, command, TEST_GATE=str(gate)) as launcher:
        os.kill(held_job(lab), signal.SIGKILL)
        assert launcher.wait() == 0, launcher.log.read_text()
    assert [attempt.outcome == "finished" for attempt in attempts(folder)] == [True, False, True]
    assert "resuming after step 5 of 8" in (folder / "log.txt").read_text()
    assert (folder / "model.safetensors").read_bytes() == unbroken


def test_a_users_own_workflow_has_nothing_to_unlock_and_another_study_runs_beside_it(lab, gate, unbroken):
    (folder,) = lab.folders(lab.write(GATED), "train")
    (lab.folder / "Snakefile").write_text(MODULE + MINE)
    arguments = ["mine.txt", "--cores", "2"]
    with started(lab, [sys.executable, "-m", "snakemake", *arguments], TEST_GATE=str(gate)) as launcher:
        held_job(lab)
        same = lab.snakemake(*arguments)
        assert (same.returncode, "already running" in same.stderr) == (2, True)
        other = lab.snakemake("--cores", "2", "--config", "name=other", "run={train: {objective: standard}}")
        assert other.returncode == 0, other.stderr
        os.killpg(launcher.pid, signal.SIGKILL)
        launcher.wait()
    again = lab.snakemake(*arguments)
    assert again.returncode == 0, again.stderr
    assert (folder / "model.safetensors").read_bytes() == unbroken
    assert (lab.folder / "mine.txt").exists()


def test_a_job_that_outlives_its_launcher_stays_the_only_writer(lab, gate, unbroken):
    study = lab.write(GATED)
    (folder,) = lab.folders(study, "train")
    with started(lab, lab.command("run"), TEST_GATE=str(gate)) as first:
        held_job(lab)
        beside = lab.cli("run")
        assert (beside.returncode, "already running" in beside.stderr) == (2, True)
        live = wait_for(lambda: curve(lab))
        assert live == ("RUNNING", [1, 2, 3, 4, 5])
        first.kill()
        with started(lab, lab.command("run")) as second:
            wait_for(lambda: len(list(lab.results.scratch.glob("launches/*/logs/train/*"))) == 2)
            gate.unlink()
            assert second.wait() == 0, second.log.read_text()
    assert [attempt.outcome for attempt in attempts(folder)] == ["finished"]
    assert (folder / "model.safetensors").read_bytes() == unbroken
    assert curve(lab) == ("FINISHED", list(range(1, 9)))


def curve(lab):
    """The one run's status and the steps of its training curve, once MLflow has five of them."""
    if not (lab.results.scratch / "tracked/study").exists():
        return None
    from lamina.tracking.target import writer_lock

    with writer_lock(lab.results):
        tracked = Tracked(lab.results.mlflow_database)
    for run in tracked.cells.values():
        if len(steps := [step for step, _ in tracked.history(run, "train/loss")]) >= 5:
            return run.info.status, steps
    return None


def test_a_tracking_server_that_is_down_in_mid_study_ends_up_with_every_step_once(lab, gate):
    port, database = free_port(), lab.folder / "server.db"
    server = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", "sqlite:///server.db", "--workers", "1"]
    server += ["--host", "127.0.0.1", "--port", str(port)]
    uri = {"MLFLOW_TRACKING_URI": f"http://ada:hunter2secret@127.0.0.1:{port}"}
    lean = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    lab.write(GATED)

    def has_training():
        from mlflow import MlflowClient

        client = MlflowClient(f"http://127.0.0.1:{port}")
        return (found := client.get_experiment_by_name("study")) and client.search_runs(
            [found.experiment_id], "tags.`lamina.step` = 'train'"
        )

    with started(lab, server, **lean) as first:
        wait_for(lambda: is_listening(port))
        with started(lab, lab.command("run"), TEST_GATE=str(gate), **uri) as launcher:
            held_job(lab)
            wait_for(has_training)
            os.killpg(first.pid, signal.SIGKILL)
            gate.unlink()
            assert launcher.wait() == 0
    assert "MLflow is not up to date" in launcher.log.read_text()
    with started(lab, server, **lean):
        wait_for(lambda: is_listening(port))
        again = lab.cli("run", **uri)
    assert (again.returncode, again.stderr.count("MLflow")) == (0, 0)
    tracked = Tracked(database)
    steps = sorted(run.data.tags["lamina.step"] for run in tracked.of_kind("step"))
    assert steps == ["analyse", "cache", "prepare", "prepare", "prepare", "report", "tables", "train"]
    assert {run.info.status for run in tracked.all} == {"FINISHED"}
    assert [len(tracked.history(run, "train/loss")) for run in tracked.cells.values()] == [8]
    assert not lab.results.mlflow_database.exists()
    assert [path for path in lab.folder.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []
