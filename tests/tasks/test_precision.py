"""Under bfloat16, boxes and losses keep all their bits, and the report knows which runs used it."""

import json
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch.nn.functional import cross_entropy, normalize
from torch.testing import assert_close

from lamina.models.layered import State
from lamina.registry import TASKS
from lamina.report.precisions import mixed_precisions
from lamina.report.standing import standing
from lamina.report.tables import gather_runs, load_tables
from lamina.store.rows import read_rows
from lamina.study.report_specs import TablesSpec
from lamina.tasks.task import Batch
from lamina.training import update

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", id="gpu", marks=needs_gpu)]


@pytest.mark.parametrize("device", DEVICES)
def test_detrs_boxes_and_loss_are_those_of_float32(zoo, device):
    network = zoo.network("detr", "detection")
    model, inputs = network.model.to(device), {name: value.to(device) for name, value in network.example().items()}
    batch = Batch(inputs, torch.tensor([[[1, 0, 0.5, 0.4, 0.2, 0.3]]] * 2, device=device), np.arange(2))
    with torch.autocast(device, torch.bfloat16):
        state = model.advance(model.embed(inputs))
        output, loss = model.readout(state), TASKS.load("detection").loss(model, state, batch)
    hidden = model.body.decoder.layernorm(state.hidden)
    assert_close(output[..., -4:], model.network.bbox_predictor(hidden).sigmoid(), atol=1e-6, rtol=0)
    assert_close(loss, TASKS.load("detection").loss(model, state, batch), atol=1e-6, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_losses_are_summed_in_float32(device):
    torch.manual_seed(0)
    ours, theirs = normalize(torch.randn(2, 8, 16, device=device), dim=-1).bfloat16()
    model, own = SimpleNamespace(readout=lambda state: state.hidden, scale=100), torch.arange(8, device=device)
    state, batch = State(ours, {"partner": theirs}), Batch({}, own, np.arange(8))
    with torch.autocast(device, torch.bfloat16):
        found = [TASKS.load(task).loss(model, state, batch) for task in ("image-classification", "image-text")]
    logits = 100 * ours.double() @ theirs.double().T
    expected = [cross_entropy(ours.double(), own), (cross_entropy(logits, own) + cross_entropy(logits.T, own)) / 2]
    assert_close(found, [loss.float() for loss in expected])


@needs_gpu
@pytest.mark.parametrize(
    ("data", "model"),
    [("texts", "bert"), ("scores", "distilbert"), ("prose", "llama"), ("boxes", "detr"), ("captions", "clip")],
)
def test_every_task_caches_alike_on_a_gpu_and_trains_there(lab, study, curves, data, model):
    run = {"train": {"steps": 3, "batch_size": 2, "objective": "aligned"}, "cache": {"splits": "train"}}
    run["data"] = {"split": {"validation": 0}}
    on_cpu = curves(study(data, model, run=run))["loss"]
    path = study(data, model, run=run, resources={"train": {"gpus": 1}, "cache": {"gpus": 1}})
    assert curves(path, refresh=["cache"])["loss"] == pytest.approx(on_cpu, rel=1e-3)
    assert curves(path, refresh=["train"])["loss"] == pytest.approx(on_cpu, rel=0.25)


def test_runs_that_auto_trained_differently_are_not_compared_in_silence(lab, monkeypatch):
    claim = {"claim": "It learns", "figure": {"metric": "accuracy", "layer": "last"}, "expect": "higher", "than": 0.2}
    changes = {"run": {"train": {"epochs": 8}}, "claims": [claim]}
    lab.run(path := lab.write(changes | {"grid": {"seed": [0, 1]}}))
    assert mixed_precisions(load_tables(lab.folders(path, "tables")[0])) == ""
    monkeypatch.setattr(update, "precision_on", lambda device: "bfloat16")
    lab.run(path := lab.write(changes | {"grid": {"seed": [0, 1, 2]}}))
    assert lab.table(path, "runs")["train_precision"].to_list() == ["float32", "float32", "bfloat16"]
    (sentence,) = standing(load_tables(lab.folders(path, "tables")[0]), None, [])
    assert "different precisions (float32: 2, bfloat16: 1)" in sentence
    ((verdict, note),) = lab.table(path, "claims").select("verdict", "note").rows()
    assert verdict == "inconclusive"
    assert "different precisions" in note


def test_precisions_that_were_asked_for_are_no_mix_and_older_trainings_show_what_is_known(lab):
    lab.run(path := lab.write({"grid": {"train.precision": ["auto", "bfloat16"]}}))
    assert mixed_precisions(load_tables(lab.folders(path, "tables")[0])) == ""
    spec, folders = lab.steps(path, "tables")[0].spec(TablesSpec), lab.folders(path, "train")
    for folder in folders:
        pq.write_table(read_rows(folder, "runs").drop_columns("train_precision"), folder / "runs.parquet")
    assert gather_runs(spec.runs, spec.parts, lab.results)["train_precision"].to_list() == ["float32", "bfloat16"]
    for manifest in (folder / "manifest.json" for folder in folders):
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"environment": {"gpus": 1}}))
    assert gather_runs(spec.runs, spec.parts, lab.results)["train_precision"].to_list() == ["unrecorded", "bfloat16"]
