"""One step's work in several processes on one machine. The job that starts them keeps the lock and the manifest."""

import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from lamina.errors import InputError
from lamina.lifetime import end_with
from lamina.registry import resolve
from lamina.steps.job import Job, describe_failure
from lamina.store.journal import Journal, JournalReader
from lamina.study.frozen import PLAN_VARIABLE, inherited_plan
from lamina.training.team import Team

_JOB = "LAMINA_JOB_PID"


def run_as_team(job: Job, processes: int, entry: str) -> None:
    """Call `entry`, a `module:function` that takes a job and a team, in each process."""
    if job.gpus and processes != job.gpus:
        raise InputError(f"`resources.train` asks for {processes} processes on {job.gpus} GPUs; remove `processes`")
    threads = max(1, job.threads // processes)
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += [f"--nproc-per-node={processes}", "-m", __name__, entry, job.step.key, job.journal.attempt, str(threads)]
    with tempfile.TemporaryDirectory() as scratch:
        job.frozen.save(Path(scratch, "plan.json"))
        ours = {PLAN_VARIABLE: str(Path(scratch, "plan.json")), "OMP_NUM_THREADS": str(threads), _JOB: str(os.getpid())}
        loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
        process = subprocess.Popen(command, env=loopback | os.environ | ours)
        while process.returncode is None:
            try:
                process.wait()
            except KeyboardInterrupt:
                process.terminate()
    if process.returncode:
        attempt = JournalReader(job.folder.journal).attempts()[-1]
        error = InputError if attempt.outcome == "refused" else RuntimeError
        raise error(attempt.error or f"torchrun ended with status {process.returncode}")


def _work(entry: str, key: str, attempt: str, threads: str) -> int:
    # If the job is killed its lock is free, and nothing may write in its name.
    end_with(int(os.environ[_JOB]))
    frozen = inherited_plan()
    folder = frozen.results.step(key)
    job = Job(frozen, frozen.plan.steps[key], folder.staging, Journal(folder.journal, attempt), int(threads))
    try:
        team = Team.join(cuda=bool(job.gpus))
        with job.running():
            resolve(entry)(job, team)
        team.leave()
    except Exception as error:
        traceback.print_exc()
        if JournalReader(folder.journal).attempts()[-1].error is None:
            job.journal.end(*describe_failure(error, frozen.results.root))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_work(*sys.argv[1:]))
