"""What a run holds."""

import hashlib
import json
import subprocess
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

import pytest

from lamina.store.journal import Journal, JournalReader, Point
from lamina.study.git import source_of
from lamina.tracking.cells import curves_of, params_of, summarise
from lamina.tracking.figures import figures_of
from lamina.tracking.nodes import Journals
from lamina.tracking.view import VIEW_TAG
from tests.tracking.test_tracking import by_layer, start_database, track

WEIGHTINGS = {"grid": {"train.objective": ["standard", "aligned"], "train.weighting": ["linear", "uniform"]}}
SVG = "{http://www.w3.org/2000/svg}"


def git(folder, *arguments):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.strip()


def commit(study):
    git(study.parent, "init", "-b", "work")
    git(study.parent, "add", study.name)
    git(study.parent, "commit", "--allow-empty", "-m", "A study")
    return git(study.parent, "rev-parse", "HEAD")


def nodes_of(lab, study):
    journals = Journals(frozen := lab.freeze(study))
    journals.read()
    return journals.nodes(frozen.plan.studies[0], final=True)


def test_a_run_has_its_axes_summary_data_commit_figures_load_and_model(lab):
    from mlflow.artifacts import download_artifacts
    from mlflow.models import Model

    study = lab.write(WEIGHTINGS | {"analyses": {"similarity": {"measures": ["cka"]}}})
    made_at = commit(study)
    lab.run(study)
    commit(study)
    tracked = track(lab, lab.freeze(study))
    client, runs = tracked.client, {run.data.params["train.weighting"]: run for run in tracked.cells.values()}
    assert sorted(runs) == ["linear", "not used", "uniform"]
    of_steps = {key for step in tracked.of_kind("step") for key in step.data.metrics}
    assert of_steps == {"step/rows", "step/classes"}

    ablation = lab.table(study, "ablation").filter(axis="train.weighting", baseline="standard").to_dicts()
    assert len(ablation) == 8
    for row in ablation:
        found = [runs[value].data.metrics[f"test/accuracy_{row['layer']}"] for value in (row["value"], "not used")]
        assert found == pytest.approx([row["mean"], row["baseline_mean"]])
    run = runs["uniform"]
    losses = [value for _, value in by_layer(lab, study, run, "loss")]
    summary = [run.data.metrics[f"test/loss_{place}"] for place in ("first", "middle", "last", "mean")]
    assert summary == pytest.approx([*losses, fmean(losses)])

    rows = {one.tags[0].value: json.loads(one.dataset.profile)["num_rows"] for one in run.inputs.dataset_inputs}
    assert (rows["test"], rows["train"] + rows["validation"]) == (45, 60)
    source = [run.data.tags[f"mlflow.source.{key}"] for key in ("git.commit", "git.branch", "git.dirty", "name")]
    assert source == [made_at, "work", "false", str(study)]
    assert "same run for every `train.weighting`" in runs["not used"].data.tags["mlflow.note.content"]
    assert len(tracked.history(run, "system/job_memory_megabytes")) >= 3
    assert run.data.metrics["system/job_memory_megabytes"] > 50
    figures = [file.path for file in client.list_artifacts(run.info.run_id, "figures")]
    assert figures == [f"figures/{name}.svg" for name in ("layers-test", "similarity", "training")]

    assert len(tracked.models) == 3
    model = client.get_logged_model(run.outputs.model_outputs[0].model_id)
    assert (model.source_run_id, model.status, model.params["train.weighting"]) == (run.info.run_id, "READY", "uniform")
    assert {metric.key: metric.value for metric in model.metrics}["test/loss_last"] == pytest.approx(losses[-1])
    folder = Path(model.tags["lamina.weights"])
    assert json.loads((folder / "spec.json").read_text())["settings"]["train"]["weighting"] == "uniform"
    about = Model.load(download_artifacts(model.artifact_location)).metadata
    assert (
        about["sha256"]["model.safetensors"] == hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()
    )
    assert not list(lab.results.mlflow_artifacts.rglob("*.safetensors"))

    # A replay adds nothing, even where the last pass was cut short; and a view that the user has saved stays.
    view = json.loads(tracked.experiment.tags[VIEW_TAG])
    theirs = json.dumps(view | {"state": "{}", "updatedAt": view["updatedAt"] + 1})
    client.set_experiment_tag(tracked.experiment.experiment_id, VIEW_TAG, theirs)
    client.delete_tag(run.info.run_id, "lamina.signature")
    before = {key: tracked.history(run, key) for key in run.data.metrics}
    again = track(lab, lab.freeze(study))
    replayed = client.get_run(run.info.run_id)
    assert (again.ids, len(again.models), again.experiment.tags[VIEW_TAG]) == (tracked.ids, 3, theirs)
    assert (replayed.data.tags, len(replayed.outputs.model_outputs)) == (run.data.tags, 1)
    assert {key: again.history(run, key) for key in replayed.data.metrics} == before


def test_a_database_whose_steps_repeat_their_runs_is_brought_up_to_date_with_all_that_is_the_users(lab):
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    study = lab.write({"grid": {"train.objective": ["standard"]}})
    lab.run(study)
    node = nodes_of(lab, study)[0]
    start_database(lab)
    client = MlflowClient(f"sqlite:///{lab.results.mlflow_database}")
    experiment = client.create_experiment("study", lab.results.mlflow_artifacts.as_uri())
    theirs = {"mine": "x", "mlflow.note.content": "My note"}
    metrics = [Metric(p.key, p.value, round(p.time * 1000), p.step) for p in node.points if p.key == "train/loss"]

    def old(key, kind, name, **tags):
        run = client.create_run(
            experiment, tags=theirs | tags | {"lamina.key": key, "lamina.kind": kind}, run_name=name
        )
        client.log_batch(run.info.run_id, metrics, [Param("train.lr", "0.01")] if kind == "run" else [])
        client.set_terminated(run.info.run_id)
        return run.info.run_id

    ids = {key: old(key, "run", f"my {key}") for key in (node.key, "retired")}
    steps = [node.children[0].key, f"{node.key}/analyse/of-old", "retired/train/of-old"]
    for key in steps:
        old(key, "step", "a step", **{"mlflow.parentRunId": ids[key.partition("/")[0]]})
    client.log_metric(ids[node.key], "my_score", 7)
    client.log_param(ids[node.key], "my_param", "x")

    runs = {run.data.tags["lamina.key"]: run for run in track(lab, lab.freeze(study)).all}
    assert all(theirs.items() <= runs[key].data.tags.items() for key in (*ids, *steps))
    assert {key: runs[key].info.run_id for key in ids} == ids
    assert [key for key, run in runs.items() if "train/loss" in run.data.metrics and key not in ids] == []
    kept = runs[node.key]
    assert (kept.info.run_name, kept.data.metrics["my_score"]) == (f"my {node.key}", 7)
    assert "test/accuracy_mean" in kept.data.metrics
    assert [runs[key].data.tags.get("lamina.in_study") for key in ("retired", *steps[:2])] == ["false", None, "false"]


def test_a_duration_is_the_time_at_work(lab):
    study = lab.write()
    lab.run(study)
    for number, kind in enumerate(("train", "cache", "analyse")):
        journal = lab.folders(study, kind)[0] / "journal.jsonl"
        entries = [json.loads(line) for line in journal.read_text().splitlines() if line]
        # An hour in the queue, a minute for a GPU, and five seconds of work.
        for entry in entries:
            entry["time"] = 3_600 * number + {"start": 0, "work": 60}.get(entry["event"], 65)
        journal.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    (run,) = track(lab, lab.freeze(study)).cells.values()
    assert (run.info.start_time, run.info.end_time) == (60_000, 75_000)


def test_a_resumed_attempt_counts_the_work_that_it_goes_on_from(tmp_path, monkeypatch):
    times = iter([0, 1, 11, 100, 100, 103, 200, 200, 202])
    with monkeypatch.context() as patch:
        patch.setattr("lamina.store.journal.time.time", lambda: next(times))
        for resumes in (False, True, False):
            journal = Journal.start(tmp_path / "journal", "launch", {})
            journal.work({}, resumes=resumes)
            journal.progress(0, 5)
    assert [attempt.seconds for attempt in JournalReader(tmp_path / "journal").attempts()] == [10, 13, 2]


def test_the_training_that_a_run_starts_from_is_not_taken_for_its_own_and_a_snapshot_has_its_own_weights(lab):
    train = {"epochs": 2, "snapshots": [1], "start_from": {"seed": 5}}
    study = lab.write({"run": {"train": train}, "grid": {"snapshot": [1, None]}})
    lab.run(study)
    early, late, _ = nodes_of(lab, study)
    steps = [{point.key for point in child.points} for run in (early, late) for child in run.children]
    assert [sum(key in own for own in steps) for key in ("step/train/loss", "train/loss")] == [1, 0]
    assert early.weights.folder == late.weights.folder / "epoch-1"
    assert early.weights.files != late.weights.files


def test_every_kind_of_axis_is_a_param_with_one_text_for_each_value(lab):
    grid = {
        "method": {"plain": {}, "all layers": {"train.objective": "aligned"}},
        "train.weighting": ["linear", "uniform"],
        "train.clip": [None, 1],
        "model_args": [{"depth": 2}, {"depth": 3}],
    }
    params = [params_of(run) for run in lab.freeze(lab.write({"grid": grid}), preview=True).plan.studies[0].runs]
    assert [{own[axis] for own in params} for axis in grid] == [
        {"plain", "all layers"},
        {"linear", "uniform", "not used"},
        {None, 1},
        {'{"depth": 2}', '{"depth": 3}'},
    ]


def test_a_summary_counts_blocks_and_takes_no_mean_of_a_part():
    whole = [Point("layers/test/a", layer, 10.0 * layer, 0) for layer in range(5)]
    part = [Point("layers/test/b", layer, 1.0, 0) for layer in (2, 3)]
    summary = {point.key: point.value for _, point in summarise(curves_of([*whole, *part]))}
    expected = {"a_first": 10, "a_middle": 20, "a_last": 40, "a_mean": 25, "b_middle": 1}
    assert summary == {f"test/{key}": value for key, value in expected.items()}


@pytest.mark.parametrize("values", [[0.2, 0.6, 0.8], [0.0, 0.0], [1e30], [-1e-9, 1e-9]])
def test_a_figure_puts_each_value_where_its_axis_says_and_keeps_text_as_text(values):
    curves = curves_of(Point("layers/test/a<b", layer, value, 0) for layer, value in enumerate(values, 1))
    svg = ElementTree.fromstring(figures_of("<script>&", curves, [], None)["figures/layers-test.svg"]())
    assert {"<script>&", "a<b"} <= {text.text for text in svg.iter(f"{SVG}text")}
    ticks = [(float(t.text), float(t.get("y")) - 4) for t in svg.iter(f"{SVG}text") if t.get("text-anchor") == "end"]
    (low, bottom), (high, top) = ticks[0], ticks[-1]
    expected = [bottom + (value - low) / (high - low) * (top - bottom) for value in values]
    assert [float(dot.get("cy")) for dot in svg.iter(f"{SVG}circle")] == pytest.approx(expected, abs=0.3)
    assert top < bottom


def test_the_source_tells_an_edit_since_the_commit_and_is_only_a_name_outside_git(lab, monkeypatch):
    study = lab.write()
    monkeypatch.chdir(lab.folder)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(lab.folder.parent))
    assert source_of(study) == {"name": str(study)}
    made_at = commit(study)
    lab.write(WEIGHTINGS)
    assert source_of(study) == {"name": str(study), "commit": made_at, "branch": "work", "dirty": "true"}


def test_a_gpus_load_is_read_from_its_driver_where_that_has_a_figure(tmp_path, monkeypatch):
    from lamina.steps.usage import _gpu_load

    (tool := tmp_path / "nvidia-smi").write_text('#!/bin/sh\n[ "$1" = --id=b ] && echo "37, 1000" || echo "[N/A], 5"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert _gpu_load(["a", "b"]) == {"gpu_1_utilization_percentage": 37, "gpu_1_memory_usage_megabytes": 1048.576}


def test_a_server_without_logged_models_and_artifacts_still_gets_every_value(lab, monkeypatch):
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException
    from mlflow.protos.databricks_pb2 import ENDPOINT_NOT_FOUND

    def refuse(*_, **__):
        raise MlflowException("not here", ENDPOINT_NOT_FOUND)

    for name in ("search_logged_models", "create_logged_model", "log_text"):
        monkeypatch.setattr(MlflowClient, name, refuse)
    lab.run(study := lab.write({"grid": {"seed": [0, 1]}}))
    runs = track(lab, lab.freeze(study), succeeds=False).cells.values()
    assert [("test/accuracy_mean" in run.data.metrics, run.info.status) for run in runs] == [(True, "FINISHED")] * 2
