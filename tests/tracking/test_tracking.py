import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lamina.launch.folder import Launch
from lamina.steps.runner import run_step
from lamina.store.journal import Journal
from lamina.store.layout import Results
from lamina.tracking.target import is_behind, without_credentials
from tests.lab import write_images
from tests.watch import Tracked

GRID = {"grid": {"train.objective": ["standard", "aligned"]}}
STEPS = [("analyse", "FINISHED"), ("cache", "FINISHED"), ("train", "FINISHED")]


def track(lab, frozen, name="study"):
    environment = lab.environment(**Launch.create(frozen).environment())
    done = subprocess.run([sys.executable, "-m", "lamina.tracking"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Tracked(lab.results.mlflow_database, name)


def run_and_track(lab, study, **options):
    lab.run(study, report=True, **options)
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
    (before,) = run_and_track(lab, study).cells.values()

    tracked = run_and_track(
        lab, lab.write({"analyses": {"depth": {"epsilon": 0.001}}, "grid": {"train.weight_decay": [0.01]}})
    )
    kept = tracked.cells["weight_decay=0.01"]
    assert (kept.info.run_id, tracked.children(kept)) == (before.info.run_id, STEPS)

    tracked.client.set_tag(kept.info.run_id, "mine", "keep this")
    tracked = run_and_track(lab, study, refresh=["train"])
    (redone,) = tracked.cells.values()
    assert redone.data.tags["mine"] == "keep this"
    assert tracked.children(redone) == STEPS
    assert tracked.history(redone, "train_seconds") == [(0, lab.table(study, "runs")["train_seconds"][0])]

    write_images(lab.folder / "test.parquet", 30, seed=3)
    runs = {run.data.tags["lamina.in_study"]: run for run in run_and_track(lab, study).of_kind("run")}
    assert runs["false"].info.run_id == redone.info.run_id
    assert tracked.history(runs["true"], "layers/test/loss") == by_layer(lab, study, runs["true"], "loss")


def test_failed_and_killed_steps_are_failed(lab):
    frozen = lab.freeze(
        lab.write({"run": {"train": {"optimizer": "sgd", "clip": None}}, "grid": {"train.lr": [1e30, 0.1]}})
    )
    failing, killed = (key for key in frozen.todo if key.startswith("train/"))
    assert [run_step(frozen, key) for key in frozen.todo if key.startswith("prepare/") or key == failing] == [
        0,
        0,
        0,
        1,
    ]
    lab.results.step(killed).path.mkdir()
    Journal.start(lab.results.step(killed).journal, frozen.launch, {})
    tracked = track(lab, frozen)
    assert [(run.info.status, tracked.children(run)) for run in tracked.cells.values()] == [
        ("FAILED", [("train", "FAILED")])
    ] * 2
    assert not any(run.info.status == "RUNNING" for run in tracked.all)


def test_artifacts_follow_a_moved_results_folder(lab):
    study = lab.write()
    run_and_track(lab, study)
    lab.results = Results(Path(shutil.move(lab.results.root, lab.folder / "moved")))
    assert is_behind(lab.freeze(study))
    tracked = track(lab, lab.freeze(study))
    assert "report.html" in [a.path for a in tracked.client.list_artifacts(tracked.of_kind("study")[0].info.run_id)]


@pytest.mark.parametrize("text", ["at https://ada:s3%40cret@host/api", "the password s3@cret is wrong"])
def test_credentials_are_removed_from_messages(monkeypatch, text):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://ada:s3%40cret@host")
    assert "cret" not in without_credentials(text)
    assert "ada" not in without_credentials(text)
