"""A job that is forked from a warm process behaves as one that starts from nothing."""

import contextlib
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from lamina.launch.folder import Launch
from lamina.launch.warm import modules_of, warm_processes
from lamina.steps.runner import run_step
from lamina.store.manifest import read_manifest
from tests.lab import TINY_STUDY, Lab
from tests.watch import attempts, started, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="jobs start warm only on Linux")

PROBED = {
    "plugins": {"probed": f"{Path(__file__).with_name('probe.py')}:probed"},
    "run": {"train": {"objective": "probed", "augment": ["crop"]}, "model_args": {"drop_rate": 0.1}},
}


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


class Training:
    """The one training of a launch, which each test starts afresh."""

    def __init__(self, lab):
        self.lab, self.frozen = lab, lab.freeze(lab.write(PROBED))
        self.plan = Launch.create(self.frozen).folder / "plan.json"
        for key in self.frozen.todo:
            if key.startswith("prepare/"):
                assert run_step(self.frozen, key) == 0
        self.key = next(key for key in self.frozen.todo if key.startswith("train/"))
        self.folder, self.record = lab.results.step(self.key), lab.folder / "seen.json"

    @contextlib.contextmanager
    def start(self, threads=1, *, afresh=True, **extra):
        if afresh:
            shutil.rmtree(self.folder.path, ignore_errors=True)
        self.record.unlink(missing_ok=True)
        command = [sys.executable, "-m", "lamina.steps", *self.key.split("/"), "--threads", str(threads)]
        environment = self.lab.environment(LAMINA_PLAN=str(self.plan), TEST_SEEN=str(self.record), **extra)
        options = {"cwd": self.lab.folder, "env": environment, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, process_group=0, **options) as client:
            try:
                yield client
            finally:
                client.kill()

    def seen(self):
        wait_for(self.record.exists)
        return json.loads(self.record.read_text())

    def run(self, *arguments, **extra):
        with self.start(*arguments, **extra) as client:
            assert client.wait() == 0, client.stderr.read()
        return (self.folder.path / "model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    training = Training(Lab(tmp_path_factory.mktemp("warm")))
    with contextlib.ExitStack() as held:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "environ", training.lab.environment())
            patch.setattr(subprocess, "Popen", lambda *a, _run=subprocess.Popen, **k: _run(*a, env=os.environ, **k))
            held.enter_context(warm_processes(training.frozen, training.plan, training.frozen.todo))
        yield training


@pytest.mark.parametrize("threads", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_warm_and_cold_jobs_give_the_same_weights(training, threads):
    warm, seen_warm = training.run(threads), training.seen()
    cold, seen_cold = training.run(threads, LAMINA_REMOTE_JOB="1"), training.seen()
    assert (seen_warm["forked"], seen_cold["forked"]) == (True, False)
    assert set(seen_warm["threads"]) == set(seen_cold["threads"]) == {threads}
    assert warm == cold


def test_a_job_has_its_own_threads_folder_environment_and_log(training, tmp_path):
    training.run(2, TMPDIR=str(tmp_path), CUDA_VISIBLE_DEVICES="7")
    first = training.seen()
    assert (first["forked"], first["polars"], set(first["threads"])) == (True, False, {2})
    assert (first["folder"], first["temporary"], first["gpus"]) == (str(training.lab.folder), str(tmp_path), "7")
    assert "said in the job" in training.folder.log.read_text()
    training.run()
    second = training.seen()
    assert (set(second["threads"]), second["gpus"]) == ({1}, os.environ.get("CUDA_VISIBLE_DEVICES"))
    assert first["pid"] != second["pid"]
    assert first["draw"] != second["draw"]


def test_a_failure_gives_its_status_and_its_words(training):
    with training.start(TEST_DO="fail") as client:
        assert client.wait() == 1
        assert "RuntimeError: as asked" in client.stderr.read()


@pytest.mark.parametrize("stop", [lambda pid: os.kill(pid, signal.SIGTERM), lambda pid: os.killpg(pid, signal.SIGINT)])
def test_a_stop_saves_a_checkpoint(training, stop):
    unbroken = training.run()
    with training.start(TEST_DO="wait") as client:
        job = training.seen()
        assert job["group"] == client.pid
        switches = psutil.Process(client.pid).num_ctx_switches().voluntary
        stop(client.pid)
        # The stand-in has passed the signal on once it waits again.
        wait_for(lambda: psutil.Process(client.pid).num_ctx_switches().voluntary > switches)
        training.record.unlink()
        assert client.wait() == 1
    assert "stopped after step 3 of 8" in attempts(training.folder.path)[-1].error
    assert training.run(afresh=False) == unbroken
    assert "resuming after step 3 of 8" in training.folder.log.read_text()


@pytest.mark.parametrize("victim", ["job", "stand-in"])
def test_a_kill_of_either_ends_both(training, victim):
    with training.start(TEST_DO="wait") as client:
        job = psutil.Process(training.seen()["pid"])
        job.kill() if victim == "job" else client.kill()
        assert client.wait() == -signal.SIGKILL
        wait_for(lambda: is_gone(job))
    assert read_manifest(training.folder) is None


def test_the_socket_is_private(training):
    address = Path(json.loads((training.plan.with_name("warm") / "train").read_text())["socket"])
    assert address.is_socket()
    assert stat.S_IMODE(address.parent.stat().st_mode) == 0o700


def test_only_steps_that_run_a_model_are_forked_from_a_process_with_torch(training):
    training.run()
    environment = training.lab.environment(LAMINA_PLAN=str(training.plan))
    for kind in ("cache", "analyse", "tables"):
        key = next(key for key in training.frozen.todo if key.startswith(f"{kind}/"))
        subprocess.run([sys.executable, "-m", "lamina.steps", *key.split("/")], env=environment, check=True)
        assert ("torch" in read_manifest(training.lab.results.step(key)).environment) == (kind == "cache")


WATCHED_IMPORTS = """
import torch

def refuse(*_):
    raise SystemExit("CUDA was asked")

torch._C._cuda_getDeviceCount = torch._C._cuda_init = torch.cuda._device_count_nvml = refuse
import sys
import lamina.steps.warm.preload
assert {"timm", "transformers.modeling_utils", "lamina.training.loop"} <= set(sys.modules)
"""


@pytest.mark.slow
def test_nothing_that_is_preloaded_asks_for_a_gpu(training, zoo):
    other = training.lab.write(
        {"models": {"tiny": {"hf": str(zoo.folder("vit"))}}}, "hf", base=TINY_STUDY | {"models": {}}
    )
    plans = [training.frozen.plan, training.lab.freeze(other).plan]
    modules = [name for plan in plans for name in modules_of(plan, plan.steps.values())]
    environment = training.lab.environment(LAMINA_PRELOAD=json.dumps([str(training.plan), *modules]))
    subprocess.run([sys.executable, "-c", WATCHED_IMPORTS], env=environment, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("end", ["finishes", "launcher killed", "all killed", "interrupted"])
def test_nothing_is_left_running(lab, end):
    study, record = lab.write(PROBED), lab.folder / "seen.json"
    with started(lab, lab.command("run"), TEST_SEEN=str(record), TEST_DO="wait") as launcher:
        wait_for(record.exists)
        assert json.loads(record.read_text())["forked"]
        processes = psutil.Process(launcher.pid).children(recursive=True)
        sockets = {one.laddr for process in processes for one in process.net_connections("unix") if one.laddr}
        if end == "launcher killed":
            launcher.kill()
        elif end != "finishes":
            os.killpg(launcher.pid, signal.SIGKILL if end == "all killed" else signal.SIGINT)
        record.unlink()
        assert launcher.wait() == {"finishes": 0, "interrupted": 130}.get(end, -signal.SIGKILL)
        wait_for(lambda: all(map(is_gone, processes)))
    assert sockets
    assert not any(Path(path).parent.exists() for path in sockets)
    assert (lab.folders(study, "train")[0] / "model.safetensors").exists() == (end in ("finishes", "launcher killed"))
