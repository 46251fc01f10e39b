"""What each kind of edit reruns."""

import os
import shutil
from collections import Counter
from dataclasses import replace

import polars as pl
import pytest
import yaml

from lamina.analyses import stitching
from lamina.store.layout import Results
from tests.lab import write_images

GRID = {
    "grid": {"train.objective": ["standard", "aligned"], "seed": [0, 1]},
    "analyses": {
        "similarity": {"measures": ["cosine"]},
        "stitching": [{"name": "seeds", "vary": "seed", "top": {"seed": 0}, "controls": []}],
    },
}
EVERY_RUN = {"train": 4, "cache": 4, "analyse": 4, "stitch": 2, "tables": 1}


def kinds(steps):
    return dict(Counter(step.kind for step in steps))


def states(lab, study, state):
    frozen = lab.freeze(study)
    return kinds(frozen.plan.steps[key] for key, status in frozen.statuses.items() if status.state == state)


def edit(study, change):
    values = yaml.safe_load(study.read_text())
    change(values)
    study.write_text(yaml.safe_dump(values, sort_keys=False))


@pytest.fixture
def study(lab):
    path = lab.write(GRID)
    assert kinds(lab.run(path)) == {"prepare": 3, **EVERY_RUN}
    return path


def test_no_edit_reruns_nothing(lab, study):
    lab.run(study, report=True)
    assert lab.freeze(study).todo == []


def test_reordered_keys_rerun_no_costly_step(lab, study):
    def reverse(value):
        return {key: reverse(value[key]) for key in reversed(value)} if isinstance(value, dict) else value

    study.write_text(yaml.safe_dump(reverse(yaml.safe_load(study.read_text())), sort_keys=False))
    assert kinds(lab.run(study)).keys() <= {"tables"}


def test_touched_files_rerun_nothing(lab, study):
    for number, path in enumerate(sorted(lab.folder.rglob("*"))):
        os.utime(path, (2e9 - number, 2e9 - number))
    assert lab.run(study) == []


def test_a_moved_data_file_reruns_nothing(lab, study):
    (lab.folder / "moved [here]").mkdir()
    (lab.folder / "train.parquet").rename(lab.folder / "moved [here]" / "other.parquet")
    edit(study, lambda values: values["datasets"]["bars"]["files"].update(train="moved [here]/other.parquet"))
    assert lab.run(study) == []


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_moved_or_copied_results_rerun_nothing(lab, study, relocate):
    relocate(lab.results.root, lab.folder / "elsewhere")
    lab.results = Results(lab.folder / "elsewhere")
    assert lab.run(study) == []


def test_renamed_labels_and_new_resources_rerun_only_the_tables(lab, study):
    def rename(values):
        values["models"] = {"renamed": values["models"]["tiny"]}
        values["resources"] = {"train": {"threads": 2, "memory": "1GB"}}

    edit(study, rename)
    assert kinds(lab.run(study)) == {"tables": 1}
    assert set(lab.table(study, "runs")["model"]) == {"renamed"}


def test_one_more_value_runs_only_the_new_cells(lab, study):
    edit(study, lambda values: values["grid"]["seed"].append(2))
    worked = lab.run(study, report=True)
    assert kinds(worked) == {"train": 2, "cache": 2, "analyse": 2, "stitch": 2, "tables": 1, "report": 1}
    assert {step.settings["seed"] for step in worked if step.kind == "train"} == {2}


def test_a_new_axis_runs_only_its_other_values(lab, study):
    before = set(lab.table(study, "runs")["run"])
    edit(study, lambda values: values["grid"].update({"train.weight_decay": [0.01, 0.5]}))
    worked = lab.run(study)
    assert kinds(worked) == EVERY_RUN
    assert {step.settings["train"]["weight_decay"] for step in worked if step.kind == "train"} == {0.5}
    assert set(lab.table(study, "runs").filter(pl.col("train.weight_decay") == 0.01)["run"]) == before


def test_two_settings_that_swap_values_rerun_all_that_depends_on_them(lab, study):
    edit(study, lambda values: values["run"]["train"].update(epochs=16, batch_size=2))
    assert states(lab, study, "todo") == {**EVERY_RUN, "report": 1}


def test_changed_training_data_reruns_everything_even_at_the_same_size_and_time(lab, study):
    path = lab.folder / "train.parquet"
    stat = path.stat()
    write_images(path, 60, seed=7)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert kinds(lab.run(study)) == {"prepare": 3, **EVERY_RUN}


def test_one_more_measure_reruns_only_the_analyses(lab, study):
    edit(study, lambda values: values["analyses"]["similarity"]["measures"].append("cka"))
    assert kinds(lab.run(study)) == {"analyse": 4, "tables": 1}
    assert set(lab.table(study, "similarity")["measure"]) == {"cosine", "cka", "cka_debiased"}


def test_one_more_control_runs_only_that_control(lab, study):
    edit(study, lambda values: values["analyses"]["stitching"][0].update(controls=["self"]))
    assert kinds(lab.run(study)) == {"stitch": 2, "tables": 1}


def test_other_test_data_trains_nothing(lab, study):
    write_images(lab.folder / "test.parquet", 30, seed=9)
    assert kinds(lab.run(study)) == {"prepare": 1, "cache": 4, "analyse": 4, "stitch": 2, "tables": 1}


def test_an_edit_taken_back_brings_the_old_report_back(lab, study):
    def published():
        folder = lab.results.study("study")
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    lab.run(study, report=True)
    (lab.results.study("study") / "my notes.txt").write_text("mine")
    text, before = study.read_text(), published()
    edit(study, lambda values: (values["run"]["train"].update(lr=0.1), values.pop("analyses")))
    lab.run(study, report=True)
    assert not any(path.name.startswith("stitching") and path.suffix == ".png" for path in published())
    study.write_text(text)
    assert states(lab, study, "todo") == {"report": 1}
    assert lab.run(study, report=True) == []
    assert published() == before


def test_refreshing_training_reaches_other_studies(lab, study):
    other = lab.write({"analyses": {"similarity": {"measures": ["cka"]}}}, name="other")
    assert kinds(lab.run(other, report=True)) == {"analyse": 1, "tables": 1, "report": 1}
    assert kinds(lab.run(study, refresh=["train"])) == EVERY_RUN
    assert states(lab, other, "todo") == {"analyse": 1, "tables": 1, "report": 1}
    assert kinds(lab.run(other, report=True)) == {"analyse": 1, "tables": 1, "report": 1}


def test_preparing_the_same_data_again_keeps_the_training(lab, study):
    shutil.rmtree(lab.results.store / "prepare")
    assert kinds(lab.run(study)) == {"prepare": 3}


def test_a_measure_s_code_reruns_its_analyses(lab, study, source):
    source("measures/depth.py", "CHANGED = 1\n")
    assert kinds(lab.run(study)).keys() - {"tables"} == {"analyse"}
    assert states(lab, study, "outdated") == {}


def test_the_training_loop_s_code_reruns_nothing_until_asked(lab, study, source):
    lab.run(study, report=True)
    source("training/loop.py", "CHANGED = 1\n")
    assert {step.kind for step in lab.run(study, report=True)} == {"tables", "report"}
    assert states(lab, study, "outdated") == {"train": 4}
    assert kinds(lab.run(study, refresh=["outdated"])) == EVERY_RUN
    assert states(lab, study, "outdated") == {}


def test_comments_and_docstrings_change_nothing(lab, study, source):
    source("training/loop.py", '\n\n# A comment.\n"""A docstring."""\n')
    source("measures/depth.py", "# Another.\n")
    assert states(lab, study, "outdated") == {}
    assert lab.run(study) == []


def test_a_new_revision_redoes_even_a_costly_step(lab, study, monkeypatch):
    kind = stitching.ANALYSIS.steps["stitch"]
    monkeypatch.setitem(stitching.ANALYSIS.steps, "stitch", replace(kind, revision=kind.revision + 1))
    assert kinds(lab.run(study)).keys() - {"tables"} == {"stitch"}


def test_a_truncated_output_is_redone(lab, study):
    features = lab.folders(study, "cache")[0] / "features.parquet"
    whole = features.read_bytes()
    features.write_bytes(whole[:100])
    assert kinds(lab.run(study)) == {"cache": 1}
    assert features.read_bytes() == whole
