"""A step that fails, or whose ground moves, never leaves a wrong result."""

import signal

import pytest

from lamina.errors import InputError
from lamina.launch.folder import launching
from lamina.steps.runner import run_step
from lamina.store.journal import Journal
from lamina.store.manifest import read_manifest
from tests.lab import write_images


def test_data_that_changes_after_planning_is_not_stored_under_the_old_id(lab):
    frozen = lab.freeze(lab.write())
    write_images(lab.folder / "train.parquet", 60, seed=5)
    assert run_step(frozen, frozen.todo[0]) == 2
    assert read_manifest(lab.results.step(frozen.todo[0])) is None


def test_a_failed_redo_leaves_the_old_result_whole(lab, monkeypatch):
    study = lab.write()
    lab.run(study, report=True)
    (folder,) = lab.folders(study, "train")
    before = (folder / "model.safetensors").read_bytes()

    def fail(job):
        (job.out / "model.safetensors").write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("lamina.steps.train.run", fail)
    with pytest.raises(RuntimeError, match=r"the disk with .* is full; free some space"):
        lab.run(study, refresh=["train"])
    assert (folder / "model.safetensors").read_bytes() == before
    assert lab.freeze(study).statuses[f"train/{folder.name}"].why == "a refresh was asked for, and has not finished"


def test_an_argument_that_the_model_lacks_is_bad_input(lab):
    with pytest.raises(InputError, match="embed_dims"):
        lab.run(lab.write({"run": {"model_args": {"embed_dims": 8}}}))


def stop_training_at(patch, step):
    patch.setattr(
        Journal, "progress", lambda _, done, total: (done, total) == (step, 8) and signal.raise_signal(signal.SIGTERM)
    )


def test_a_refresh_does_not_go_on_from_an_older_checkpoint(lab, monkeypatch):
    study = lab.write()
    with monkeypatch.context() as patch:
        stop_training_at(patch, 6)
        with pytest.raises(RuntimeError, match="stopped"):
            lab.run(study)
    lab.run(study, refresh=["train"])
    assert "resuming" not in (lab.folders(study, "train")[0] / "log.txt").read_text()


def test_a_training_resumed_under_other_code_is_outdated(lab, monkeypatch, source):
    study = lab.write()
    with monkeypatch.context() as patch:
        stop_training_at(patch, 6)
        with pytest.raises(RuntimeError, match="stopped"):
            lab.run(study)
    source("training/loop.py", "CHANGED = 1\n")
    (trained,) = (step for step in lab.run(study) if step.kind == "train")
    assert lab.freeze(study).statuses[trained.key].state == "outdated"


def test_tables_are_not_made_from_old_analyses_and_a_training_that_another_study_redid(lab):
    lab.run(lab.write(name="other"))
    frozen = lab.freeze(lab.write({"grid": {"train.lr": [0.01]}}))
    redo = lab.freeze(lab.write(name="other"), refresh=["train"])
    with launching(redo):
        assert run_step(redo, redo.todo[0]) == 0
    assert frozen.todo[0].startswith("tables/")
    assert run_step(frozen, frozen.todo[0]) == 1


def test_copies_of_one_file_keep_their_own_companions(lab):
    images = bytes([0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 1, 7, 9])
    for name, labels in {"clean": b"\0\1", "noisy": b"\1\0"}.items():
        (lab.folder / name).mkdir()
        (lab.folder / name / "train-images-idx3-ubyte").write_bytes(images)
        (lab.folder / name / "train-labels-idx1-ubyte").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 2]) + labels)
    datasets = {name: {"files": {"train": f"{name}/train-images-idx3-ubyte"}} for name in ("clean", "noisy")}
    (plan,) = lab.freeze(
        lab.write({"datasets": datasets, "grid": {"seed": [0, 1], "dataset": list(datasets)}})
    ).plan.studies
    rows = [run.params["data.rows.train"] for run in plan.runs]
    assert rows[0] == rows[2] != rows[1] == rows[3]
