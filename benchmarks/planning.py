"""A dry run of a 1,000-run grid, against Snakemake's own on a bare workflow with the same jobs and edges."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, interleaved
from lamina.shipped import SNAKEFILE

RUNS = 1_000
STUDY = f"""
datasets: {{digits: {{builtin: digits}}}}
models: {{vit: {{timm: vit_tiny_patch16_224, pretrained: false}}}}
run: {{train: {{epochs: 1}}}}
grid:
  train.lr: {[number / 1000 for number in range(1, 11)]}
  seed: {list(range(RUNS // 10))}
"""
BARE = f"""
rule all:
    input: "page"
rule publish:
    input: "report"
    output: "page"
    shell: "touch {{output}}"
rule prepare:
    output: "prepare/{{id}}"
    shell: "touch {{output}}"
rule train:
    input: "prepare/train", "prepare/validation"
    output: "train/{{id}}"
    shell: "touch {{output}}"
rule cache:
    input: "train/{{id}}", "prepare/test"
    output: "cache/{{id}}"
    shell: "touch {{output}}"
rule analyse:
    input: "cache/{{id}}"
    output: "analyse/{{id}}"
    shell: "touch {{output}}"
rule tables:
    input: expand("analyse/{{id}}", id=range({RUNS}))
    output: "tables"
    shell: "touch {{output}}"
rule report:
    input: "tables"
    output: "report"
    shell: "touch {{output}}"
"""


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(STUDY)
        Path(folder, "bare.smk").write_text(BARE)

        def call(*command: str) -> str:
            return subprocess.run(
                [sys.executable, "-m", *command], cwd=folder, check=True, capture_output=True, text=True
            ).stdout

        dry = ("snakemake", "--dry-run", "--cores", "1", "--scheduler", "greedy", "--snakefile")
        timings = interleaved(
            {
                "bare": lambda: call(*dry, "bare.smk"),
                "snakemake": lambda: call(*dry, str(SNAKEFILE), "--configfile", "study.yaml"),
                "status": lambda: call("lamina", "status", "study.yaml"),
            },
            rounds=3,
            warm_up=False,
            clock=lambda: os.times().children_user + os.times().children_system,
        )
    jobs = {
        name: next(line for line in timings.results[name].splitlines() if line.startswith("total"))
        for name in ("bare", "snakemake")
    }
    if jobs["bare"].split() != jobs["snakemake"].split():
        raise RuntimeError(f"the two workflows differ in size: {jobs}")
    yield Figure(
        "plan and dry run, over a bare dry run",
        timings.ratio("snakemake", "bare"),
        at_most=2,
        detail=timings.describe("snakemake", "bare"),
    )
    yield Figure(
        "`lamina status`, over a bare dry run", timings.ratio("status", "bare"), detail=timings.describe("status")
    )
