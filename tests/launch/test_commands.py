"""The real commands, through Snakemake."""

import json
import re
import shutil

import pytest

from tests.lab import ROOT
from tests.watch import Tracked


def snakemake(lab, *arguments):
    return lab.snakemake("--snakefile", ROOT / "Snakefile", *arguments)


def states(lab, *arguments):
    return {(row["step"], row["state"]) for row in json.loads(lab.cli("status", "--json", *arguments).stdout)}


def test_one_command_goes_from_the_study_to_the_report_and_a_failure_spares_the_rest(lab):
    label = "a [/b] $(touch pwned) `x` {id}"
    (lab.folder / "wild.py").write_text("def wild(*_):\n    raise RuntimeError('gone wild')\n")
    grid = {"rate": {label: {}, "wild": {"train.objective": "wild"}}}
    lab.write({"name": "é {x} $HOME", "plugins": {"wild": "wild.py:wild"}, "grid": grid})
    results = ["--results", "my {results} é"]
    failed = lab.cli("run", *results, "--cores", "2")
    assert failed.returncode == 1
    assert re.search(r"train \(wild\).*log.txt:\n(.|\n)*gone wild", failed.stderr)
    assert f"done: analyse ({label})" in failed.stdout
    assert states(lab, *results) >= {("train", "done"), ("train", "todo"), ("report", "todo")}

    done = lab.cli("run", *results, "--only", f"rate={label}")
    folder = lab.folder / results[1]
    assert done.returncode == 0, done.stderr
    assert "done: train" not in done.stdout
    assert "Test accuracy by layer" in done.stdout
    assert done.stdout.splitlines()[-1] == f"Report: {folder / 'é {x} $HOME/report.html'}"
    assert not list(lab.folder.rglob("pwned"))
    tracked = Tracked(folder / "mlflow.db", "é {x} $HOME")
    assert {name: run.info.status for name, run in tracked.cells.items()} == {
        label: "FINISHED",
        "wild": "FAILED",
    }

    shutil.rmtree(folder / ".lamina")
    (folder / "mlflow.db").unlink()
    again = lab.cli("run", *results, "--only", f"rate={label}")
    assert (again.returncode, "done:" in again.stdout) == (0, False)
    assert (folder / "mlflow.db").exists()


@pytest.mark.slow
def test_plain_snakemake_does_the_same_and_its_memory_can_be_deleted(lab):
    study = lab.write()
    lab.run(study)
    done = snakemake(lab, "--cores", "2", "--configfile", study)
    assert done.returncode == 0, done.stderr
    assert f"Report: {lab.results.study('study') / 'report.html'}" in done.stdout
    assert len(Tracked(lab.results.mlflow_database).cells) == 1
    for memory in list(lab.folder.rglob(".snakemake")):
        shutil.rmtree(memory)
    assert "Nothing to be done" in snakemake(lab, "--cores", "2", "--configfile", study).stderr
    assert {state for _, state in states(lab)} == {"done"}


def test_the_rule_graph_draws_the_pipeline(lab):
    graph = snakemake(lab, "--rulegraph").stdout
    assert set(re.findall(r'label = "(\w+)"', graph)) == {
        "all",
        "prepare",
        "train",
        "cache",
        "analyse",
        "stitch",
        "tables",
        "report",
        "publish",
    }


@pytest.mark.parametrize("command", ["lamina", "snakemake"])
def test_bad_input_exits_with_2_and_no_traceback(lab, command):
    study = lab.write({"run": {"train": {"epocs": 1}}})
    done = lab.cli("run", study) if command == "lamina" else snakemake(lab, "--cores", "1", "--configfile", study)
    assert done.returncode == 2
    assert "did you mean 'epochs'?" in done.stderr
    assert "Traceback" not in done.stderr
    assert not lab.results.root.exists()


@pytest.mark.slow
def test_bad_data_found_by_a_job_also_exits_with_2(lab):
    (lab.folder / "train.parquet").write_text("PAR1 but not Parquet")
    done = lab.cli("run", lab.write())
    assert done.returncode == 2
    assert "train.parquet" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("extra", [[], ["--", "--quiet", "rules"]])
def test_a_dry_run_writes_nothing(lab, extra):
    done = lab.cli("run", lab.write(), "--dry-run", *extra)
    assert (done.returncode, "train" in done.stdout) == (0, True)
    assert not lab.results.root.exists()


def test_init_writes_a_study_that_plans_and_never_overwrites(lab):
    assert lab.cli("init").returncode == 0
    assert ("train", "todo") in states(lab)
    (lab.folder / "study.yaml").write_text("mine")
    assert lab.cli("init").returncode == 2
    assert (lab.folder / "study.yaml").read_text() == "mine"
