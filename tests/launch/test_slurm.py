"""A study on a real Slurm. The outer test starts a private cluster, and runs the inner one inside it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.lab import ROOT, Lab
from tests.launch.test_kills import GATED, held_job
from tests.launch.test_snakemake import MINE, MODULE
from tests.watch import attempts, started, wait_for

pytestmark = pytest.mark.slow

INSIDE = "TEST_INSIDE_SLURM"
SITE = {
    "latency-wait": 5,
    "slurm-status-command": "squeue",
    "slurm-init-seconds-before-status-checks": 2,
    "seconds-between-status-checks": 2,
    "default-resources": {"slurm_partition": "site", "runtime": 20, "mem_mb": 1500},
}
# The pretend GPUs are no CUDA devices, so the jobs are told to use the CPU once Slurm has given them theirs.
ON_THE_CPU = """\
import sys
if "lamina.steps" in sys.orig_argv:
    import os, lamina.steps.job
    print("devices:", os.environ.get("CUDA_VISIBLE_DEVICES"), file=open(os.environ["TEST_DEVICES"], "a"))
    lamina.steps.job.Job.gpus = 0
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def jobs():
    """Every job so far, as `scontrol` describes it."""
    lines = slurm("scontrol", "--oneliner", "show", "jobs").splitlines()
    return [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines if "JobId" in line]


def test_a_study_on_slurm(tmp_path):
    if INSIDE in os.environ:
        return scenario(Lab(tmp_path / "my lab"))
    tools = ("slurmctld", "slurmd", "munged", "ip", "unshare")
    if not all(map(shutil.which, tools)) or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        pytest.skip("needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2")
    # Not under tmp_path: a socket's path must be short.
    with tempfile.TemporaryDirectory() as state:
        Path(state).chmod(0o755)
        inner = [sys.executable, "-m", "pytest", "-q", "-p", "no:xdist", f"--basetemp={tmp_path / 'inner'}", __file__]
        command = ["unshare", "--net", "--mount", sys.executable, Path(__file__).with_name("cluster.py"), state, *inner]
        done = subprocess.run(command, cwd=ROOT, env=os.environ | {INSIDE: "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return None


def scenario(lab):
    (lab.folder / "site").mkdir()
    (lab.folder / "site/config.yaml").write_text(yaml.safe_dump(SITE))
    (lab.folder / "site/sitecustomize.py").write_text(ON_THE_CPU)
    # With a time in it, the gate holds the job for that long. Only SIGTERM can save a checkpoint here.
    (gate := lab.folder / "gate").write_text("10")
    changes = GATED | {"resources": {"train": {"gpus": 1, "memory": "2GB", "time": "15m"}}}
    study = lab.write(changes)
    (folder,) = lab.folders(study, "train")
    path = os.pathsep.join([str(lab.folder / "site"), str(ROOT / "src")])
    extra = {"TEST_GATE": str(gate), "TEST_DEVICES": str(lab.folder / "devices"), "PYTHONPATH": path}

    slurm("scontrol", "update", "PartitionName=site", "State=DOWN")
    with started(lab, lab.command("run", "--profile", "slurm", "--profile", "site"), **extra) as launcher:
        (queued,) = wait_for(lambda: launcher.poll() or jobs())
        assert queued["JobState"] == "PENDING"
        lab.write(changes | {"run": {"train": {"lr": 0.5}}})
        slurm("scontrol", "update", "PartitionName=site", "State=UP")
        held_job(lab)
        slurm("scancel", queued["JobId"])
        assert launcher.wait() == 0, launcher.log.read_text()

    cancelled, retried, cache = jobs()
    assert [job["JobState"] for job in jobs()] == ["CANCELLED", "COMPLETED", "COMPLETED"]
    assert [job["Partition"] for job in jobs()] == ["site"] * 3
    for job in (cancelled, retried):
        assert "gpu:1" in job["TresPerJob"]
        assert (job["CPUs/Task"], job["MinMemoryNode"], job["TimeLimit"]) == ("1", "2G", "00:15:00")
    assert "gpu" not in str(cache.get("TresPerJob"))
    assert (cache["MinMemoryNode"], cache["TimeLimit"]) == ("1500M", "00:20:00")
    assert (lab.folder / "devices").read_text().count("devices: 0") == 2

    assert [attempt.outcome for attempt in attempts(folder)] == ["failed", "finished"]
    assert "resuming after step 6 of 8" in (folder / "log.txt").read_text()
    resumed = (folder / "model.safetensors").read_bytes()
    assert lab.freeze(lab.write(changes)).todo == []

    (lab.folder / "Snakefile").write_text(MODULE + MINE)
    profiles = ["--profile", ROOT / "profiles/slurm", "--profile", "site"]
    own = lab.snakemake("mine.txt", "--forcerun", "layers_cache", *profiles, **extra)
    assert own.returncode == 0, own.stderr
    assert [job["JobState"] for job in jobs()[3:]] == ["COMPLETED"] * 2
    assert [len(attempts(one)) for one in (folder, *lab.folders(study, "cache"))] == [2, 2]
    assert (lab.folder / "mine.txt").read_bytes() == (lab.results.study("study") / "tables/layers.parquet").read_bytes()

    lab.run(study, refresh=["train"], sets=["resources.train.gpus=0"])
    assert len(attempts(folder)) == 3
    assert (folder / "model.safetensors").read_bytes() == resumed
