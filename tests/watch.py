"""Looking at processes, journals and MLflow from outside."""

import contextlib
import os
import signal
import socket
import subprocess
import time

from lamina.store.journal import JournalReader


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def attempts(folder):
    return JournalReader(folder / "journal.jsonl").attempts()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def started(lab, command, **extra):
    """A process in a group of its own, which is killed at the end. Its output is in `process.log`."""
    log = lab.folder / f"output-{time.monotonic_ns()}.txt"
    with log.open("w") as file:
        options = {"cwd": lab.folder, "env": lab.environment(**extra), "stdout": file, "stderr": file}
        process = subprocess.Popen(command, start_new_session=True, **options)
    process.log = log
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Tracked:
    """One experiment's active runs."""

    def __init__(self, database, name="study"):
        from mlflow import MlflowClient

        self.client = MlflowClient(f"sqlite:///{database}")
        self.experiment = self.client.get_experiment_by_name(name)
        self.all = self.client.search_runs([self.experiment.experiment_id])
        self.cells = {run.info.run_name: run for run in self.of_kind("run")}

    def of_kind(self, kind):
        return [run for run in self.all if run.data.tags["lamina.kind"] == kind]

    def children(self, parent):
        own = [run for run in self.all if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
        return sorted((run.data.tags["lamina.step"], run.info.status) for run in own)

    def history(self, run, key):
        return sorted((point.step, point.value) for point in self.client.get_metric_history(run.info.run_id, key))

    @property
    def models(self):
        return self.client.search_logged_models([self.experiment.experiment_id])

    @property
    def ids(self):
        return {run.info.run_id for run in self.all}
