"""What this machine has, found out without torch."""

import os
import subprocess

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
REMOTE_JOB = "LAMINA_REMOTE_JOB"


def local_gpus() -> list[str]:
    """The GPUs that this process may use, named as `CUDA_VISIBLE_DEVICES` names them."""
    if VISIBLE_GPUS in os.environ:
        return [name for name in os.environ[VISIBLE_GPUS].replace(" ", "").split(",") if name and name != "-1"]
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []


def is_cluster_job() -> bool:
    """Whether Snakemake sent this job to a cluster. A launch inside an allocation of one's own is local."""
    return os.environ.get(REMOTE_JOB) == "1"
