"""lamina as a Snakemake user meets it. Results are made in this process first, so that Snakemake has little to run."""

import html
import json
import re
import shutil
import zipfile

import polars as pl
import pytest

import lamina
from lamina.report.tables import save_tables
from lamina.store.records import read_record
from tests.lab import Lab
from tests.watch import attempts

slow = pytest.mark.slow

MODULE = """
import lamina

configfile: "study.yaml"

module layers:
    snakefile: lamina.SNAKEFILE
    config: config

use rule * from layers as layers_*
"""
INCLUDE = """
import lamina

configfile: "study.yaml"

include: lamina.SNAKEFILE

rule all:
    input: "mine.txt"
"""
MINE = """
rule mine:
    input: "results/study/tables/layers.parquet"
    output: "mine.txt"
    shell: "cp {input} {output}; echo mine >> ran"
"""
CLAIM = {
    "claims": [
        {"claim": "It learns", "figure": {"metric": "accuracy", "layer": "last"}, "expect": "higher", "than": 0.3}
    ]
}
# With no checksums, Snakemake treats every file as it does a large one.
LARGE = ("--max-checksum-file-size", "1")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("finished"))
    lab.run(lab.write(), report=True)
    return lab.folder


@pytest.fixture
def lab(lab, finished):
    shutil.copytree(finished, lab.folder, dirs_exist_ok=True)
    return lab


def ok(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def run(lab, *arguments):
    return ok(lab.snakemake(*arguments, "--cores", "2"))


def plain(lab, *arguments):
    return run(lab, "--snakefile", lamina.SNAKEFILE, *arguments, "--configfile", "study.yaml")


def ran(lab):
    return (lab.folder / "ran").read_text().split() if (lab.folder / "ran").exists() else []


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): (path.stat().st_mtime_ns, path.read_bytes()) for path in found}


def trainings(lab, study="study.yaml"):
    return [len(attempts(folder)) for folder in lab.folders(lab.folder / study, "train")]


def planned(output):
    return {name: int(count) for name, count in re.findall(r"^(\w+) +(\d+)$", output, flags=re.MULTILINE)}


@slow
def test_a_rule_of_ones_own_runs_once_and_is_spared_when_the_study_changes_but_its_table_does_not(lab):
    on_claims = """
checkpoint split:
    input: "results/study/tables/layers.csv"
    output: directory("parts")
    shell: "mkdir {output}; echo part > {output}/a; echo split >> ran"

rule claims:
    input: "results/study/tables/claims.csv", lambda _: checkpoints.split.get().output[0] + "/a"
    output: "claims.txt"
    run:
        shell("cat {input} > {output}; echo claims >> ran")
"""
    (lab.folder / "Snakefile").write_text(MODULE + MINE + on_claims)
    run(lab, "mine.txt", "claims.txt", *LARGE)
    before = files(lab.results.study("study"))
    assert (lab.folder / "mine.txt").read_bytes() == before["tables/layers.parquet"][1]
    assert sorted(ran(lab)) == ["claims", "mine", "split"]

    lab.write(CLAIM)
    run(lab, "mine.txt", "claims.txt", *LARGE)
    assert ran(lab)[3:] == ["claims"]
    assert re.search(r"It learns(.|\n)*part\n$", (lab.folder / "claims.txt").read_text())
    after = files(lab.results.study("study"))
    newer = {name for name in before if after[name][0] != before[name][0]}
    assert newer == {name for name in before if after[name][1] != before[name][1]}
    assert newer == {"report.html", "findings.json", "tables/claims.parquet", "tables/claims.csv"}
    assert "Nothing to be done" in run(lab, "mine.txt", "claims.txt", *LARGE)


@slow
@pytest.mark.parametrize("snakefile", [MODULE, INCLUDE], ids=["module", "include"])
def test_a_rule_of_ones_own_reruns_in_the_invocation_that_changes_its_table_and_never_on_a_partial_one(lab, snakefile):
    (lab.folder / "Snakefile").write_text(snakefile + MINE)
    (lab.folder / "datasets.py").write_text("raise SystemExit('the user has a module of this name')")
    table = lab.results.study("study") / "tables/layers.parquet"
    run(lab, "mine.txt")
    first = table.read_bytes()
    run(lab, "mine.txt", "--config", "analyses={profile: true}")
    assert first != table.read_bytes() == (lab.folder / "mine.txt").read_bytes()
    assert ran(lab) == ["mine"] * 2

    (lab.folder / "broken.py").write_text("def broken(*_):\n    raise RuntimeError('broken')\n")
    grid = {"train.objective": ["standard", "broken"]}
    lab.write({"plugins": {"broken": "broken.py:broken"}, "grid": grid})
    failed = lab.snakemake("mine.txt", "--cores", "2", "--keep-going")
    assert (failed.returncode, "Partial report" in failed.stdout) == (1, True)
    assert table.read_bytes() != (lab.folder / "mine.txt").read_bytes()
    assert lab.snakemake("mine.txt", "--cores", "2").returncode == 1
    assert ran(lab) == ["mine"] * 2


def test_the_same_rows_give_the_same_bytes(tmp_path):
    whole = pl.DataFrame({"value": range(400_000)})
    save_tables({"whole": whole, "pieces": pl.concat(whole.iter_slices(999))}, tmp_path)
    assert (tmp_path / "whole.parquet").read_bytes() == (tmp_path / "pieces.parquet").read_bytes()


@slow
def test_an_including_snakefile_keeps_its_own_target_hooks_and_wildcards(lab):
    own = """
onsuccess:
    shell("echo hook >> ran")

use rule mine as copy with:
    output: "copy/{id}.txt"

rule both:
    input: rules.all.input, "copy/A_1.txt"
    default_target: True
"""
    (lab.folder / "Snakefile").write_text(INCLUDE + MINE + own)
    run(lab)
    assert ran(lab) == ["mine", "mine", "hook"]


TWICE = """
import lamina

module short:
    snakefile: lamina.SNAKEFILE
    config: {"study": "study.yaml", "name": "short", "run": {"seed": 1}}

module long:
    snakefile: lamina.SNAKEFILE
    config: {"study": "study.yaml", "name": "long", "grid": {"seed": [0, 1]}}

rule mine:
    input: expand("results/{study}/tables/runs.csv", study=["short", "long"])
    output: "mine.txt"
    shell: "cat {input} > {output}"

use rule * from short as short_*
use rule * from long as long_*

use rule train from short as short_train with:
    priority: 5
"""


def test_two_modules_plan_the_steps_that_they_share_once_and_a_dry_run_changes_nothing(lab):
    (lab.folder / "Snakefile").write_text(TWICE)
    before = files(lab.results.root)
    jobs = planned(run(lab, "--dry-run", "--forcerun", "long_train"))
    assert (jobs["short_train"], jobs["long_train"], jobs["short_report"], jobs["long_report"]) == (1, 1, 1, 1)
    assert files(lab.results.root) == before
    assert lab.freeze(lab.folder / "study.yaml").todo == []


@slow
def test_two_modules_run_in_one_workflow(lab):
    (lab.folder / "Snakefile").write_text(TWICE)
    run(lab)
    assert len((lab.folder / "mine.txt").read_text().splitlines()) == (1 + 1) + (1 + 2)
    assert [len(attempts(folder)) for folder in (lab.results.store / "train").iterdir()] == [1, 1]
    assert "Nothing to be done" in run(lab)


def test_a_prefix_moves_the_results_and_a_file_that_the_study_lacks_is_named(lab):
    (lab.folder / "my lab's").mkdir()
    lab.results.root.rename(lab.folder / "my lab's/results")
    snakefile = MODULE.replace("config: config", 'config: config\n    prefix: "my lab\'s"')
    (lab.folder / "Snakefile").write_text(snakefile)
    figures = "my lab's/results/study/figures"
    failed = lab.snakemake(f"{figures}/accuracy-test.png", f"{figures}/acuracy.png", "--cores", "1")
    assert failed.returncode == 1
    assert f"\nerror: the study makes no {figures}/acuracy.png" in failed.stderr
    assert planned(failed.stderr) == {"layers_figure": 1, "total": 1}
    assert not lab.results.root.exists()


def test_a_target_may_be_spelt_in_any_way_and_lie_in_a_folder_with_braces(lab):
    results = lab.results.root.rename(lab.folder / "my {results}")
    (results / "study/tables/layers.csv").unlink()
    targets = [results / "study/tables/layers.csv", "my {results}/study/report.html"]
    jobs = planned(plain(lab, *targets, "--dry-run", "--config", "results=my {results}"))
    assert jobs == {"report": 1, "publish": 2, "total": 3}


@slow
def test_the_summary_lists_the_published_files_of_another_directory(lab):
    arguments = ["--snakefile", lamina.SNAKEFILE, "--directory", "elsewhere", "--configfile", "study.yaml"]
    (lab.folder / "elsewhere").mkdir()
    lab.results.root.rename(lab.folder / "elsewhere/results")

    def summary(*more):
        rows = [line.split("\t") for line in lab.snakemake(*arguments, "--summary", *more).stdout.splitlines()]
        return {row[0] if row[0].startswith("results") else row[2]: row[-2:] for row in rows if len(row) > 2}

    names = [
        "train",
        *(f"results/study/{file}" for file in ("report.html", "tables/runs.csv", "figures/accuracy-test.png")),
    ]
    done, changed = summary(), summary("--config", "run={seed: 1}")
    assert [done[name] for name in names] == [["ok", "no update"]] * 4
    assert [changed[name][1] for name in names] == ["update pending"] * 4
    assert not lab.results.root.exists()


@slow
def test_snakemakes_report_has_the_figures_with_their_captions(lab):
    results = lab.results.root.rename(lab.folder / "it's {odd}")
    output = ok(lab.cli("run", "--results", results.name, "--", "--report", "workflow.zip"))
    assert "Missing metadata" not in output
    with zipfile.ZipFile(lab.folder / "workflow.zip") as archive:
        held = {name.rpartition("/")[2]: archive.read(name) for name in archive.namelist() if "/data/" in name}
        page = archive.read("workflow/report.html").decode()
    figures = {path.name: path.read_bytes() for path in (results / "study/figures").glob("*.png")}
    assert figures.items() <= held.items()
    captions = [json.loads(text) for text in re.findall(r'"caption": ("(?:[^"\\]|\\.)*")', page)]
    shown = {html.unescape(re.sub("<.*?>", "", caption)).strip() for caption in captions}
    written = read_record(results / "study/figures/captions.json")["figures"]
    assert {f"{stem}.png" for stem in written} == figures.keys() != set()
    for figure in written.values():
        assert figure["caption"] in shown
        assert figure["caption"] in html.unescape((results / "study/report.html").read_text())


def test_the_linter_finds_nothing_and_every_kind_has_its_rule(lab):
    before = files(lab.results.root)
    assert "good condition" in plain(lab, "--lint")
    assert {line.split()[0] for line in plain(lab, "--list-rules").splitlines()} >= {
        "select",
        "train",
        "stitch",
        "speculate",
    }
    assert files(lab.results.root) == before


@slow
@pytest.mark.parametrize("command", ["lamina", "snakemake"])
def test_forcerun_retrains_and_redoes_what_was_built_on_it(lab, command):
    before = files(lab.results.study("study"))
    if command == "lamina":
        assert "done: train" in ok(lab.cli("run", "--", "--forcerun", "train", "stitch"))
    else:
        plain(lab, "--forcerun", "train", "stitch")
    redone = ["train", "cache", "analyse", "tables", "report"]
    counts = {
        kind: [len(attempts(one)) for one in (lab.results.store / kind).iterdir()] for kind in ["prepare", *redone]
    }
    assert counts == {"prepare": [1, 1, 1]} | {kind: [2] for kind in redone}
    assert lab.freeze(lab.folder / "study.yaml").todo == []
    after = files(lab.results.study("study"))
    assert after["tables/layers.parquet"] == before["tables/layers.parquet"]
    assert after["tables/runs.parquet"][1] != before["tables/runs.parquet"][1]


@slow
def test_forceall_redoes_every_step_and_leaves_the_times_of_unchanged_files(lab):
    before = files(lab.results.study("study"))
    plain(lab, "--forceall")
    assert {len(attempts(folder)) for folder in lab.results.store.glob("*/*")} == {2}
    after = files(lab.results.study("study"))
    for name in (
        "tables/layers.parquet",
        "tables/layers.csv",
        "figures/accuracy-test.png",
        "figures/accuracy-test.pdf",
    ):
        assert after[name] == before[name]


@slow
def test_until_stops_with_success_and_forces_nothing_beyond(lab):
    output = ok(lab.cli("run", "--", "--forceall", "--until", "prepare"))
    assert "Steps left for a later run: 5" in output
    assert trainings(lab) == [1]
    # The tables list the libraries that each step had loaded, and the first `prepare` ran beside torch.
    assert [key.partition("/")[0] for key in lab.freeze(lab.folder / "study.yaml").todo] == ["tables", "report"]
    ok(lab.cli("run", "--", "--config", "run={seed: 1}", "--until", "train"))
    left = lab.freeze(lab.folder / "study.yaml", sets=["run.seed=1"]).todo
    assert [key.partition("/")[0] for key in left] == ["cache", "analyse", "tables", "report"]


@slow
def test_lamina_run_takes_a_directory_and_says_when_snakemake_fails(lab):
    (lab.folder / "elsewhere").mkdir()
    results = lab.results.root.rename(lab.folder / "elsewhere/results")
    (page := results / "study/report.html").unlink()
    assert f"Report: {page}" in ok(lab.cli("run", "--", "results/study/report.html", "--directory", "elsewhere"))
    assert page.exists()
    assert not lab.results.root.exists()
    failed = lab.cli("run", "--results", results, "--", "nonsense")
    assert (failed.returncode, "No rule to produce nonsense" in failed.stderr) == (1, True)
