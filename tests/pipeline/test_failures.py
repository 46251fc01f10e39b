"""A step that fails, or whose ground moves, never leaves a wrong result."""

import pytest

from lamina.errors import InputError
from lamina.steps.runner import run_step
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
    with pytest.raises(RuntimeError, match="No space left on device"):
        lab.run(study, refresh=["train"])
    assert (folder / "model.safetensors").read_bytes() == before
    assert lab.freeze(study).todo == []


def test_a_loss_that_is_not_finite_fails_the_job_and_names_the_step(lab):
    study = lab.write({"run": {"train": {"optimizer": "sgd", "lr": 1e30, "clip": None, "warmup": 0}}})
    with pytest.raises(RuntimeError, match="the loss is nan at step 2;"):
        lab.run(study)
    assert not (lab.folders(study, "train")[0] / "manifest.json").exists()


def test_an_argument_that_the_model_lacks_is_bad_input(lab):
    with pytest.raises(InputError, match="embed_dims"):
        lab.run(lab.write({"run": {"model_args": {"embed_dims": 8}}}))
