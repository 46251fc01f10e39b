"""Runs that diverge, fail or do not learn are results, and spoil no other."""

import errno
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lamina.errors import InputError
from lamina.launch.folder import Launch, job_log, results_at
from lamina.launch.summary import print_outcome
from lamina.measures.chance import has_learned
from lamina.report.tables import load_tables
from lamina.store.disk import disk_fault
from tests.report.kit import lay_out, sentences

SGD = {"optimizer": "sgd", "clip": None, "warmup": 0}
CLAIM = {"claim": "c", "figure": {"metric": "loss", "layer": "first"}, "expect": "higher", "than": 0}


def published(lab, name):
    return pl.read_parquet((lab.results.study("study") / "tables" / f"{name}.parquet").read_bytes())


def test_a_diverged_run_is_marked_and_kept_and_the_others_are_reported(lab):
    stitching = {"name": "rates", "vary": "train.lr", "controls": ["self"]}
    changes = {"run": {"train": SGD}, "grid": {"train.lr": [0.01, 1e30]}, "claims": [CLAIM | {"each": "train.lr"}]}
    study = lab.write(changes | {"analyses": {"stitching": stitching, "similarity": {}}})
    lab.run(study, report=True)
    runs = published(lab, "runs")
    assert runs["state"].to_list() == ["done", "diverged"]
    assert "the loss is nan at step 2" in runs["reason"][1]
    assert published(lab, "layers")["run"].unique().to_list() == [runs["run"][0]]
    assert published(lab, "claims")["note"][1].startswith("a run diverged")
    assert "1 of 2 runs diverged" in (lab.results.study("study") / "report.html").read_text()
    assert lab.freeze(study).todo == []


def test_a_last_step_that_leaves_finite_weights_and_overflowing_outputs_has_diverged(lab):
    study = lab.write({"run": {"train": SGD | {"lr": 1e25, "epochs": 1, "batch_size": 64}}})
    lab.run(study)
    assert lab.table(study, "runs")["state"].to_list() == ["diverged"]


@pytest.mark.slow
def test_a_failed_job_leaves_a_partial_report_until_it_is_mended(lab):
    code = """import pathlib
def flaky(depth):
    if not pathlib.Path(__file__).with_name("mended").exists():
        raise KeyError("gone")
    return [1 / depth] * depth
"""
    (lab.folder / "mine.py").write_text(code)
    grid = {"train.weighting": ["linear", "flaky"]}
    study = lab.write({"plugins": {"flaky": "mine.py:flaky"}, "run": {"train": {"objective": "aligned"}}, "grid": grid})
    done = lab.cli("run", study)
    assert done.returncode == 1
    assert "Partial report: " in done.stdout
    runs, page = published(lab, "runs"), lab.results.study("study") / "report.html"
    assert runs["state"].to_list() == ["done", "failed"]
    assert "KeyError: 'gone'" in runs["reason"][1]
    assert "This report is partial" in page.read_text()
    (lab.folder / "mended").touch()
    assert [step.kind for step in lab.run(study, report=True)] == ["train", "cache", "analyse", "tables", "report"]
    assert "partial" not in page.read_text().split("<img")[0]


def test_runs_at_chance_give_no_verdict_unless_they_are_controls(lab):
    changes = {"run": {"train": {"lr": 1e-9, "epochs": 1}}, "grid": {"seed": [0, 1, 2]}, "claims": [CLAIM]}
    for controls, verdict in (([], "inconclusive"), ([{"model": "tiny"}], "supported")):
        study = lab.write(changes | {"controls": controls})
        lab.run(study)
        assert not lab.table(study, "runs")["learned"].all()
        assert lab.table(study, "claims")["verdict"].to_list() == [verdict]
    with pytest.raises(InputError, match=r"controls.*no run has the value 'tinny'"):
        lab.freeze(lab.write(changes | {"controls": {"model": "tinny"}}))


def test_a_run_at_chance_is_neither_connected_nor_the_best_at_early_exit(lab):
    run = {"train": {"epochs": 1, "lr": 0.01}, "model": "mlp"}
    changes = {"models": {"mlp": {"family": "mlp", "args": {"depth": 2, "width": 16}}}, "run": run}
    stitching = {"name": "s", "vary": "role", "both_directions": True, "controls": []}
    grid = {"role": {"idle": {"train.lr": 1e-9}, "able": {}}}
    study = lab.write(changes | {"grid": grid, "analyses": {"stitching": stitching, "exits": {}}})
    lab.run(study)
    tables = load_tables(lab.folders(study, "tables")[0])
    tables["runs"] = tables["runs"].with_columns(learned=pl.col("role") == "able")
    layout = lay_out(tables["runs"], [{"name": "role", "sets": ["train.lr"]}])
    into_idle, into_able = sentences("stitching", tables, layout)[0].split(". From ")[1:]
    assert "into idle" in into_idle
    assert "no verdict" in into_idle
    assert "connected at a tolerance" in into_able
    idle = pl.col("run") == tables["runs"]["run"][0]
    tables["exit_choice"] = tables["exit_choice"].with_columns(speedup_layers=pl.when(idle).then(2.0).otherwise(1.0))
    assert "for able" in sentences("exits", tables, layout)[0]


def test_guessing_seldom_passes_for_learning():
    rng, labels = np.random.default_rng(0), np.arange(360) % 10
    guesses = [(rng.integers(10, size=360) == labels).mean() for _ in range(400)]
    assert np.mean([has_learned({"accuracy": accuracy}, labels) for accuracy in guesses]) < 0.07
    assert has_learned({"accuracy": 0.2, "loss": 2.2}, labels)
    assert not has_learned({"accuracy": 0.2, "loss": 14.0}, labels)
    assert has_learned({"accuracy": 0.6, "loss": 14.0}, labels)
    assert not has_learned({"accuracy": 0.9}, np.arange(360) % 10 == 0)
    scores = rng.normal(size=100)
    assert [has_learned({"pearson": r}, scores) for r in (np.nan, -0.9, 0.1, 0.3)] == [False, False, False, True]
    assert has_learned({"cka_to_last": 1.0}, labels) is None


def test_finding_much_of_a_rare_class_is_learning_though_accuracy_barely_rises():
    rows = np.arange(200)
    labels = rows < 10

    def learned(predictions):
        return has_learned({"accuracy": (predictions == labels).mean()}, labels, predictions)

    assert learned((rows < 5) | (rows == 199))
    assert not learned(rows < 0)
    assert not learned(rows < 1)
    assert not learned(rows < 100)


def test_a_stored_training_on_one_class_is_refused(lab, monkeypatch):
    table = pq.read_table(path := lab.folder / "train.parquet")
    pq.write_table(table.set_column(1, "label", pa.array(["only"] * 60)), path)
    study = lab.write({"datasets": {"bars": {"files": {"test": "train.parquet"}}}, "run": {"train": {"epochs": 1}}})
    with monkeypatch.context() as earlier:
        earlier.setattr("lamina.steps.enough.check_trainable", lambda _: None)
        with pytest.raises(InputError, match="every training row has the class 'only'"):
            lab.run(study)
    assert not [key for key in lab.freeze(study).todo if key.startswith("train/")]


def test_samples_that_hold_one_class_are_refused(lab):
    table = pq.read_table(path := lab.folder / "train.parquet")
    pq.write_table(table.set_column(1, "label", pa.array([0] * 56 + [1, 2] * 2)), path)
    with pytest.raises(InputError, match=r"every row that `train\.samples` takes has the class '0'"):
        lab.run(lab.write({"run": {"train": {"samples": 8}}}))


def test_a_failed_download_leaves_a_partial_report_too(lab):
    study = lab.write({"run": {"train": {"epochs": 1}}, "grid": {"seed": [0, 1]}})
    lab.run(study, only=["seed=0"])
    frozen = lab.freeze(study)
    launch = Launch.create(replace(frozen, plan=replace(frozen.plan, hub_models={"commit": "some/model"})))
    (log := launch.folder / job_log("fetch/commit")).parent.mkdir(parents=True)
    log.write_text("cannot download 'some/model'")
    assert print_outcome(launch) == 1
    assert published(lab, "runs")["state"].to_list() == ["done", "failed"]


def test_a_training_waits_for_the_rows_that_its_run_is_tested_on(lab):
    plan = lab.freeze(lab.write()).plan
    (after,) = plan.after.values()
    assert {plan.steps[key].settings["split"] for key in after} == {"train", "validation", "test"}


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OSError(errno.EROFS, "", "/data/results/x"), "/data/results/x is read-only"),
        (OSError(errno.EDQUOT, ""), "your quota"),
        (RuntimeError("Error while serializing: I/O error: No space left on device (os error 28)"), "is full"),
    ],
)
def test_a_disk_fault_is_named_also_behind_another_error(tmp_path, error, words):
    wrapped = InputError("a broken file")
    wrapped.__cause__ = error
    assert words in disk_fault(wrapped, tmp_path)
    assert disk_fault(OSError(errno.ENOENT, "gone"), tmp_path) is None


def test_a_results_folder_that_cannot_be_written_is_named_before_any_job(tmp_path, monkeypatch):
    def refuse(**_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    with pytest.raises(OSError, match="results is read-only; make it writable"):
        results_at(tmp_path / "results", to_write=True)
    assert results_at(tmp_path / "results").root == tmp_path / "results"
