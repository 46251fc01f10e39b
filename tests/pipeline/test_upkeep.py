"""`lamina status --verify` and `lamina clean`."""

import resource
import shutil

import pytest

from tests.pipeline.test_reruns import kinds


def stored(lab, kind):
    return sorted(path.name for path in (lab.results.store / kind).iterdir())


def test_a_flipped_byte_is_found_by_checksum_and_redone_with_all_that_read_it(lab):
    study = lab.write()
    lab.run(study)
    path = lab.folders(study, "cache")[0] / "features.parquet"
    whole = path.read_bytes()
    path.write_bytes(whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:])
    assert lab.run(study) == []
    assert "features.parquet is damaged" in lab.cli("status", study, "--verify").stderr
    assert kinds(lab.run(study)) == {"cache": 1, "analyse": 1, "tables": 1}
    assert path.read_bytes() == whole


def test_a_disk_that_fills_gives_a_clear_error_and_no_result(lab):
    lab.run(lab.write())  # The plan's own files and the prepared data are not the ones to fail.
    study = lab.write({"run": {"model_args": {"embed_dim": 64}}})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(RuntimeError, match="File too large"):
            lab.run(study)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name for path in lab.folders(study, "train")[0].glob("[!.]*")} == {
        "spec.json",
        "journal.jsonl",
        "log.txt",
    }
    assert kinds(lab.run(study))["train"] == 1


@pytest.mark.slow
def test_clean_lists_what_no_study_uses_and_deletes_it_only_when_told(lab):
    study, other = lab.write({"grid": {"seed": [0, 1, 2]}}), lab.write({"run": {"seed": 1}}, name="other")
    lab.run(study, report=True)
    lab.run(other, report=True)
    zero, one, two = (step.id for step in lab.steps(study, "train"))
    lab.run(study, only=["seed=0"])
    lab.run(study, sets=["grid.seed=[0]"])
    assert "Nothing to free" in lab.cli("clean").stdout
    lab.run(lab.write({"grid": {"seed": [0]}}), report=True)
    listing = lab.cli("clean").stdout
    assert f"kB  train/{two}" in listing
    assert one not in listing
    assert stored(lab, "train") == [zero, one, two]
    assert lab.cli("clean", "--delete").returncode == 0
    assert stored(lab, "train") == [zero, one]
    assert lab.run(study) == lab.run(other) == []
    shutil.rmtree(lab.results.study("other"))
    with lab.results.step(f"train/{one}").lock():
        assert "a job is at work on it" in lab.cli("clean", "--delete").stderr
    assert stored(lab, "train") == [zero, one]


def test_dropped_caches_are_remade_only_when_a_step_needs_them(lab):
    study = lab.write()
    lab.run(study, report=True)
    assert lab.cli("clean", "--caches", "--delete").returncode == 0
    assert not list(lab.results.store.glob("cache/*/features.parquet"))
    assert kinds(lab.run(lab.write({"grid": {"train.lr": [0.01]}}))) == {"tables": 1}
    assert lab.table(study, "preprocessing").height == 1
    assert kinds(lab.run(lab.write({"analyses": {"similarity": {}}}))) == {"cache": 1, "analyse": 1, "tables": 1}
