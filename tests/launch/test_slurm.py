"""A study on a real Slurm. The outer test starts a private cluster, and runs the inner one inside it."""

import itertools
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
    "local-cores": 1,
    "retries": 0,
    "slurm-status-command": "squeue",
    "slurm-init-seconds-before-status-checks": 2,
    "seconds-between-status-checks": 2,
    "default-resources": {"slurm_partition": "cpu", "gpu_partition": "gpu", "runtime": 20, "mem_mb": 1500},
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


def ours():
    return [job for job in jobs() if job["Partition"] != "urgent"]


def scenario(lab):
    (lab.folder / "site").mkdir()
    (lab.folder / "site/config.yaml").write_text(yaml.safe_dump(SITE))
    (lab.folder / "site/sitecustomize.py").write_text(ON_THE_CPU)
    # This gate holds the job until the signal comes. Only SIGTERM can save a checkpoint here.
    (gate := lab.folder / "gate").write_text("SIGTERM")
    changes = GATED | {
        "run": GATED["run"] | {"cache": {"splits": ["validation", "test"]}},
        "resources": {
            "train": {"gpus": 1, "memory": "2GB", "time": "15m"},
            "cache": {"gpus": 1},
            "analyse": {"threads": 1},
        },
    }
    study = lab.write(changes)
    (folder,) = lab.folders(study, "train")
    path = os.pathsep.join([str(lab.folder / "site"), str(ROOT / "src")])
    extra = {"TEST_GATE": str(gate), "TEST_DEVICES": str(lab.folder / "devices"), "PYTHONPATH": path}

    slurm("scontrol", "update", "PartitionName=gpu", "State=DOWN")
    with started(lab, lab.command("run", "--profile", "slurm", "--profile", "site"), **extra) as launcher:
        (queued,) = wait_for(lambda: launcher.poll() or jobs())
        assert (queued["JobState"], queued["Partition"]) == ("PENDING", "gpu")
        lab.write(changes | {"run": {"train": {"lr": 0.5}}})
        slurm("scontrol", "update", "PartitionName=gpu", "State=UP")
        held_job(lab)
        slurm("sbatch", "--partition=urgent", "--gpus=2", "--mem=100", "--output=/dev/null", "--wrap=true")
        assert launcher.wait() == 0, launcher.log.read_text()

    preempted, again, caches, analyse = ours()
    assert [job["JobState"] for job in ours()] == ["PREEMPTED", *["COMPLETED"] * 3]
    assert [job["Partition"] for job in ours()] == ["gpu", "gpu", "gpu", "cpu"]
    for job in (preempted, again):
        assert "gpu:1" in job["TresPerJob"]
        assert (job["CPUs/Task"], job["MinMemoryNode"], job["TimeLimit"]) == ("1", "2G", "00:15:00")
    assert "gpu" not in str(analyse.get("TresPerJob"))
    assert (caches["MinMemoryNode"], caches["TimeLimit"]) == ("1500M", "00:20:00")
    assert (lab.folder / "devices").read_text().count("devices: 0") == 4

    assert [attempt.outcome for attempt in attempts(folder)] == ["failed", "finished"]
    assert "resuming after step 6 of 8" in (folder / "log.txt").read_text()
    resumed = (folder / "model.safetensors").read_bytes()
    assert lab.freeze(lab.write(changes)).todo == []
    local = sorted((one.started, one.ended) for step in lab.folders(study, "prepare") for one in attempts(step))
    assert len(local) == 3
    assert all(end <= start for (_, end), (start, _) in itertools.pairwise(local))

    (lab.folder / "Snakefile").write_text(MODULE + MINE)
    profiles = ["--profile", ROOT / "profiles/slurm", "--profile", "site"]
    own = lab.snakemake("mine.txt", "--forcerun", "layers_analyse", *profiles, **extra)
    assert own.returncode == 0, own.stderr
    assert [job["JobState"] for job in ours()[4:]] == ["COMPLETED"] * 2
    assert [len(attempts(one)) for one in (folder, *lab.folders(study, "analyse"))] == [2, 2]
    assert (lab.folder / "mine.txt").read_bytes() == (lab.results.study("study") / "tables/layers.parquet").read_bytes()

    smoke = lab.cli("run", "--smoke", "--set", "resources.train.time=2h", *profiles, **extra)
    assert smoke.returncode == 1
    assert "Slurm would never start job" in smoke.stderr
    assert "PartitionTimeLimit" in smoke.stderr

    lab.run(study, refresh=["train"], sets=["resources.train.gpus=0", "resources.cache.gpus=0"])
    assert len(attempts(folder)) == 3
    assert (folder / "model.safetensors").read_bytes() == resumed
