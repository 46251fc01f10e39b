import functools
import shutil
import tempfile
from pathlib import Path

import pytest

from lamina.steps.runner import run_step
from lamina.store.journal import Journal
from lamina.store.layout import Results
from lamina.tracking.target import adopt_database, is_behind, without_credentials
from tests.lab import write_images
from tests.watch import Tracked

GRID = {"grid": {"train.objective": ["standard", "aligned"]}}
STEPS = [("analyse", "FINISHED"), ("cache", "FINISHED"), ("train", "FINISHED")]


@functools.cache
def empty_database():
    from mlflow import MlflowClient

    with tempfile.TemporaryDirectory() as folder:
        MlflowClient(f"sqlite:///{folder}/mlflow.db").search_experiments()
        return Path(folder, "mlflow.db").read_bytes()


def start_database(lab):
    """MLflow takes seconds to make one."""
    if not lab.results.mlflow_database.exists():
        lab.results.mlflow_database.write_bytes(empty_database())


def track(lab, frozen, name="study", succeeds=True):
    """In this process, where MLflow remembers each database by its URI, and each run's artifact folder."""
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    from lamina.tracking.tracker import Tracker

    _artifact_repos_cache.clear()
    start_database(lab)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.setattr("lamina.tracking.target.EMBEDDED_URI", f"sqlite:///{lab.results.mlflow_database}")
        assert Tracker(frozen).sync(final=True) == succeeds
    return Tracked(lab.results.mlflow_database, name)


def run_and_track(lab, study, report=True, **options):
    lab.run(study, report=report, **options)
    return track(lab, lab.freeze(study), study.stem)


def by_layer(lab, study, run, metric):
    rows = lab.table(study, "layers").filter(run=run.data.tags["lamina.run"], metric=metric, split="test")
    return rows.select("layer", "value").rows()


def test_a_study_is_an_experiment_with_a_run_for_each_cell_and_a_child_for_each_step(lab):
    study = lab.write(GRID | {"run": {"cache": {"splits": ["test", "train"]}}})
    tracked = run_and_track(lab, study)
    standard, aligned = tracked.cells["standard"], tracked.cells["aligned"]
    assert len(tracked.cells) == 2
    assert tracked.children(standard) == tracked.children(aligned) == sorted([*STEPS, STEPS[1]])
    assert {
        "train.lr": "0.01",
        "train.weighting": "linear",
        "model_args.depth": "3",
    }.items() <= aligned.data.params.items()
    assert "train.weighting" not in standard.data.params
    experiment = [aligned.info.experiment_id]
    assert len(tracked.client.search_runs(experiment, "params.`train.weight_decay` = '0.01'")) == 2
    assert tracked.history(aligned, "layers/test/accuracy") == by_layer(lab, study, aligned, "accuracy")
    curve = lab.table(study, "training").filter(run=aligned.data.tags["lamina.run"], metric="train/loss")
    assert tracked.history(aligned, "train/loss") == curve.select("step", "value").rows()
    (whole,) = tracked.of_kind("study")
    assert [step for step, _ in tracked.children(whole)] == ["prepare"] * 3 + ["report", "tables"]
    assert "figures/accuracy-test.png" in [a.path for a in tracked.client.list_artifacts(whole.info.run_id, "figures")]

    assert not is_behind(lab.freeze(study))
    again = track(lab, lab.freeze(study))
    assert again.ids == tracked.ids
    assert len(again.history(aligned, "layers/test/accuracy")) == 3

    other = run_and_track(lab, lab.write({"run": {"train": {"objective": "aligned"}}}, name="other"))
    assert [other.history(run, "layers/test/accuracy") for run in other.cells.values()] == [
        tracked.history(aligned, "layers/test/accuracy")
    ]

    lab.results.mlflow_database.unlink()
    assert is_behind(lab.freeze(study))


def test_edits_keep_what_still_holds_and_leave_no_stale_value(lab):
    study = lab.write()
    (before,) = run_and_track(lab, study, report=False).cells.values()

    tracked = run_and_track(
        lab,
        lab.write({"analyses": {"depth": {"epsilon": 0.001}}, "grid": {"train.weight_decay": [0.01]}}),
        report=False,
    )
    kept = tracked.cells["weight_decay=0.01"]
    assert (kept.info.run_id, tracked.children(kept)) == (before.info.run_id, STEPS)

    assert "`train.weight_decay` is `0.01`" in kept.data.tags["mlflow.note.content"]

    theirs = {"mine": "keep this", "mlflow.note.content": "My note", "mlflow.runName": "my best"}
    for key, text in theirs.items():
        tracked.client.set_tag(kept.info.run_id, key, text)
    tracked.client.log_metric(kept.info.run_id, "my_score", 7, step=2)
    tracked.client.log_param(kept.info.run_id, "my_param", "x")
    tracked.client.log_text(kept.info.run_id, "mine", "notes/mine.txt")
    tracked.client.set_logged_model_tags(tracked.models[0].model_id, {"stage": "shipped"})
    tracked = run_and_track(lab, study, report=False, refresh=["train"])
    (redone,) = tracked.cells.values()
    assert redone.info.run_id != kept.info.run_id
    assert theirs.items() <= redone.data.tags.items()
    assert (tracked.history(redone, "my_score"), redone.data.params["my_param"]) == ([(2, 7)], "x")
    assert [file.path for file in tracked.client.list_artifacts(redone.info.run_id, "notes")] == ["notes/mine.txt"]
    assert [(model.source_run_id, model.tags["stage"]) for model in tracked.models] == [(redone.info.run_id, "shipped")]
    assert tracked.children(redone) == STEPS
    assert tracked.history(redone, "train_seconds") == [(0, lab.table(study, "runs")["train_seconds"][0])]

    write_images(lab.folder / "test.parquet", 30, seed=3)
    runs = {run.data.tags["lamina.in_study"]: run for run in run_and_track(lab, study, report=False).of_kind("run")}
    assert runs["false"].info.run_id == redone.info.run_id
    assert tracked.history(runs["true"], "layers/test/loss") == by_layer(lab, study, runs["true"], "loss")


def test_failed_and_killed_steps_are_failed_and_a_diverged_run_has_no_model(lab, monkeypatch):
    train = {"optimizer": "sgd", "clip": None}
    frozen = lab.freeze(lab.write({"run": {"train": train}, "grid": {"train.lr": [1e30, 0.1, 0.2]}}))
    diverging, failing, killed = (key for key in frozen.todo if key.startswith("train/"))
    assert {run_step(frozen, key) for key in frozen.todo if key.startswith("prepare/") or key == diverging} == {0}
    monkeypatch.setattr("lamina.steps.train.run", lambda job: 1 / 0)
    assert run_step(frozen, failing) == 1
    lab.results.step(killed).path.mkdir()
    Journal.start(lab.results.step(killed).journal, frozen.launch, {})
    tracked = track(lab, frozen)
    for run in (tracked.cells["lr=0.1"], tracked.cells["lr=0.2"]):
        assert (run.info.status, tracked.children(run)) == ("FAILED", [("train", "FAILED")])
    assert [run.data.tags.get("lamina.state") for run in tracked.cells.values()].count("diverged") == 1
    assert not any(run.info.status == "RUNNING" for run in tracked.all)
    assert not tracked.models


def test_artifacts_and_weights_follow_a_moved_results_folder(lab):
    study = lab.write()
    run_and_track(lab, study)
    lab.results = Results(Path(shutil.move(lab.results.root, lab.folder / "moved")))
    assert is_behind(lab.freeze(study))
    adopt_database(lab.results)  # All that `lamina ui` does.
    (model,) = (tracked := Tracked(lab.results.mlflow_database)).models
    assert model.tags["lamina.weights"] == str(lab.folders(study, "train")[0])
    assert model.artifact_location.startswith(lab.results.mlflow_artifacts.as_uri())
    before, tracked = tracked.ids, track(lab, lab.freeze(study))
    assert (tracked.ids, [one.model_id for one in tracked.models]) == (before, [model.model_id])
    assert "report.html" in [a.path for a in tracked.client.list_artifacts(tracked.of_kind("study")[0].info.run_id)]


@pytest.mark.parametrize("text", ["at https://ada:s3%40cret@host/api", "the password s3@cret is wrong"])
def test_credentials_are_removed_from_messages(monkeypatch, text):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://ada:s3%40cret@host")
    assert "cret" not in without_credentials(text)
    assert "ada" not in without_credentials(text)
