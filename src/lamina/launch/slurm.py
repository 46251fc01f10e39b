"""Slurm's states of jobs, put into words on which Snakemake's plug-in acts rightly."""

import asyncio
import subprocess
import time
from collections.abc import Sequence
from typing import Any

_NEVER_STARTS = ("PartitionTimeLimit", "PartitionNodeLimit", "BadConstraints")
_OVER_A_LIMIT = ("PerJobLimit", "PerJob")
"""How the reasons of a QOS or an account end."""
_VAGUE = "PartitionConfig"
"""What a job over any limit of its partition shows, until the scheduler's next pass names the limit, if it can."""
_SECONDS_TO_A_PASS = 70
"""By default, the scheduler's passes are at most a minute apart."""


class States:
    """The plug-in waits for ever on `PREEMPTED`, and on sacct's `CANCELLED by 1000`."""

    def __init__(self, executor: Any, *, is_impatient: bool) -> None:
        """`is_impatient`: cancel a job that could start only if the site raised a limit."""
        import snakemake_executor_plugin_slurm as plugin
        from snakemake_executor_plugin_slurm.job_status_query import query_job_status

        self._executor, self._is_impatient = executor, is_impatient
        self.preempted: set[str] = set()
        """The jobs that the site took away, and will not start again."""
        self.refused: dict[str, str] = {}
        """Those that lamina cancelled, with Slurm's reason for not starting them."""
        self._vague_since: dict[str, float] = {}

        async def query(command: str, logger: Any) -> tuple[dict[str, str] | None, float | None]:
            states, seconds = await query_job_status(command, logger)
            return states and await asyncio.to_thread(self.settled, states), seconds

        plugin.query_job_status = query

    def settled(self, states: dict[str, str]) -> dict[str, str]:
        states = {job: state.partition(" ")[0] for job, state in states.items()}
        doubtful = [job for job, state in states.items() if state == "PREEMPTED" and job not in self.preempted]
        if doubtful or self._is_impatient:
            self._consult_queue(doubtful)
        return states | dict.fromkeys(self.preempted & states.keys(), "CANCELLED")

    def _consult_queue(self, doubtful: Sequence[str]) -> None:
        """A job that the site requeues or suspends is still in the queue, whatever the accounts say."""
        if (listed := self._slurm("squeue", "--noheader", "--array", "--format=%A|%r")) is None:
            return
        queue = dict(line.strip().split("|", 1) for line in listed if "|" in line)
        self.preempted.update(job for job in doubtful if job not in queue)
        for job, reason in queue.items():
            if self._is_impatient and self._never_starts(job, reason):
                self.refused[job] = reason
                self._slurm("scancel", job)

    def _never_starts(self, job: str, reason: str) -> bool:
        if reason == _VAGUE:
            return time.monotonic() - self._vague_since.setdefault(job, time.monotonic()) > _SECONDS_TO_A_PASS
        return reason in _NEVER_STARTS or reason.endswith(_OVER_A_LIMIT)

    def _slurm(self, *command: str) -> Sequence[str] | None:
        """About this launch's jobs alone. None if the controller does not answer."""
        clusters = self._executor._submitted_job_clusters
        scope = [f"--name={self._executor.run_uuid}", *[f"--clusters={','.join(clusters)}"] * bool(clusters)]
        try:
            done = subprocess.run([*command, *scope], capture_output=True, text=True, check=True, timeout=60)
        except (OSError, subprocess.SubprocessError):
            return None
        return done.stdout.splitlines()
