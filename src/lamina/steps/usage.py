"""What a job records beside its results: when it works, from which commit, and how much of the machine it uses."""

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Iterator

import psutil

from lamina.steps.job import Job
from lamina.study.machine import local_gpus

SAMPLE_SECONDS = 10.0


@contextlib.contextmanager
def at_work(job: Job) -> Iterator[None]:
    """Enter it once the job has its GPUs. There is a sample every few seconds, and one at the end."""
    source = next((study.source for study in job.frozen.plan.studies if job.step.key in study.steps), {})
    job.journal.work(source, resumes=job.folder.checkpoint.exists())
    stop = threading.Event()
    sampler = threading.Thread(target=_sample, args=(job, stop), daemon=True)
    sampler.start()
    try:
        yield
    finally:
        stop.set()
        sampler.join()


def _sample(job: Job, stop: threading.Event) -> None:
    """The machine's figures have MLflow's names. Those of the job count its own processes alone."""
    gpus = local_gpus() if job.gpus else []
    psutil.cpu_percent()  # It measures from the thread's last call.
    since, used, is_last = time.monotonic(), _cpu_seconds([]), False
    while not is_last:
        is_last = stop.wait(SAMPLE_SECONDS)
        # A process may end while it is read, and the step itself reports a full disk.
        with contextlib.suppress(psutil.Error, OSError):
            children = [] if is_last else psutil.Process().children(recursive=True)
            now, total, memory = time.monotonic(), _cpu_seconds(children), psutil.virtual_memory()
            values = {
                "cpu_utilization_percentage": psutil.cpu_percent(),
                "system_memory_usage_megabytes": memory.used / 1e6,
                "system_memory_usage_percentage": memory.percent,
                "job_cpu_cores": max(0, total - used) / (now - since),
                "job_memory_megabytes": sum(one.memory_info().rss for one in (psutil.Process(), *children)) / 1e6,
            }
            since, used = now, total
            job.journal.usage({name: round(value, 2) for name, value in (values | _gpu_load(gpus)).items()})


def _cpu_seconds(children: list[psutil.Process]) -> float:
    ended = os.times()
    running = sum(float(sum(child.cpu_times()[:4])) for child in children)
    return time.process_time() + ended.children_user + ended.children_system + running


def _gpu_load(gpus: list[str]) -> dict[str, float]:
    """A driver gives no figure for a part of a GPU."""
    values: dict[str, float] = {}
    query = ["--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits"]
    for number, gpu in enumerate(gpus):
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            done = subprocess.run(["nvidia-smi", f"--id={gpu}", *query], capture_output=True, check=True, timeout=5)
            busy, mebibytes = map(float, done.stdout.split(b","))
            values[f"gpu_{number}_utilization_percentage"] = busy
            values[f"gpu_{number}_memory_usage_megabytes"] = mebibytes * 2**20 / 1e6
    return values
