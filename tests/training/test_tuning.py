"""Tuning chosen layers, or adapters in them."""

import copy

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file

import lamina
from lamina.cli.export import export
from lamina.errors import InputError
from lamina.models.build import build_network, load_trained, save_trained
from lamina.models.network import Shape
from lamina.models.tuning import Tuning
from lamina.registry import TASKS
from lamina.study.schema.model import Model
from lamina.study.schema.train import Train
from lamina.study.schema.tuning import span_of
from lamina.tasks.task import Batch
from lamina.training import loop
from lamina.training.batches import Pass
from lamina.training.host import Host
from lamina.training.memory import peak_bytes, reset_peak
from lamina.training.selective import prepare
from lamina.training.update import Update
from tests.lab import TINY_VIT, write_images
from tests.zoo import CLASSES, WORDS

TEXT, IMAGES, LANGUAGE = "text-classification", "image-classification", "language-modelling"
TRANSFORMERS = {
    "bert": TEXT,
    "roberta": TEXT,
    "distilbert": TEXT,
    "gpt2": LANGUAGE,
    "llama": LANGUAGE,
    "vit": IMAGES,
    "dinov2": IMAGES,
}


def network_of(zoo, name):
    task = TRANSFORMERS.get(name, IMAGES)
    if name == "timm":
        return build_network(Model(**TINY_VIT), Shape(CLASSES, 3, [8, 8]), 0)
    return zoo.network(name, task, [] if task == LANGUAGE else CLASSES)


def step(network, times=2):
    """Real optimiser steps, with weight decay, on the network's own example. Returns the update."""
    inputs, task = network.example(), TASKS.load(network.shape.task)
    rows = len(next(iter(inputs.values())))
    labels = inputs["tokens"].roll(-1, 1) if network.shape.task == LANGUAGE else torch.arange(rows) % 3
    update = Update(network.model.train(), task, Train(lr=0.01, weight_decay=0.1, warmup=0.0), 10, Host())
    for number in range(times):
        update([Pass(Batch(inputs, labels, np.arange(rows)), 1.0)], number)
    network.model.eval()
    return update


def changed(module, before):
    return {name for name, value in module.state_dict().items() if not torch.equal(value, before.state_dict()[name])}


def sentences(lab, zoo, train, grid=None, **more):
    """Texts whose class is their first word."""
    for name, rows in {"train": 60, "test": 30}.items():
        rng = np.random.default_rng(rows)
        labels = [CLASSES[row % 3] for row in range(rows)]
        texts = [" ".join([label, *rng.choice(WORDS[5:-1], 4)]) for label in labels]
        pl.DataFrame({"text": texts, "label": labels}).write_csv(lab.folder / f"{name}.csv")
    study = {
        "datasets": {"words": {"task": TEXT, "files": {"train": "train.csv", "test": "test.csv"}}},
        "models": {"bert": {"hf": str(zoo.folder("bert-masked"))}},
        "run": {"train": {"steps": 3, "batch_size": 8, "lr": 0.01} | train},
        "grid": grid or {},
    }
    return lab.write(study | more, base={})


def test_strategies_come_to_the_paper_s_layers():
    def span(layers):
        return tuple(span_of(Train(layers=layers).layers, depth=24, best=14))

    assert span("down-3") == span(["best - 2", "best+0", "last"]) == (12, 14, 24)
    assert span("down-all-cut") == (1, 14, 14)
    assert span("up") == (15, 24, 24)
    assert span("top-2") == (23, 24, 24)
    assert span("mid-3-cut") == (11, 13, 13)


@pytest.mark.parametrize("name", [*TRANSFORMERS, "timm", "resnet"])
def test_frozen_weights_stay_bit_for_bit_and_cost_neither_a_backward_pass_nor_optimiser_state(zoo, name):
    network = network_of(zoo, name)
    model, before = network.model, copy.deepcopy(network.model)
    prepare(network, Tuning(2, 2, 3), seed=0)
    assert not model.advance(model.embed(network.example()), until=1).hidden.requires_grad
    update = step(network)
    first, second, third = (changed(*pair) for pair in zip(model.blocks, before.blocks, strict=True))
    assert not first
    assert second
    assert not third
    inside = {id(value) for value in model.blocks[1].state_dict(keep_vars=True).values()}
    weights = model.network.state_dict(keep_vars=True)
    elsewhere = {name for name in changed(model.network, before.network) if id(weights[name]) not in inside}
    assert elsewhere
    assert all(name.startswith((*model.head, *model.final_norms)) for name in elsewhere)
    assert not any("embed" in name or "wte" in name for name in elsewhere)
    held = {parameter for group in update.optimiser.param_groups for parameter in group["params"]}
    assert held >= set(model.blocks[1].parameters())
    assert not held & {*model.blocks[0].parameters(), *model.blocks[2].parameters()}


@pytest.mark.parametrize("name", [*TRANSFORMERS, "timm"])
def test_adapters_start_as_the_identity_and_train_with_their_blocks_norms_alone(zoo, name):
    network = network_of(zoo, name)
    model, before, inputs = network.model, copy.deepcopy(network.model), network.example()
    prepare(network, Tuning(2, 3, 3, adapters=4), seed=0)
    assert torch.equal(model(inputs), before(inputs))
    assert sum(p.numel() for p in model.adapters.parameters()) == 2 * 2 * (2 * 16 * 4 + 4 + 16)
    step(network)
    assert all(adapter.up.weight.any() for pair in model.adapters.values() for adapter in pair)
    assert not changed(model.blocks[0], before.blocks[0])
    moved = changed(model.blocks[1], before.blocks[1])
    assert moved
    assert all("norm" in key.lower() or key.startswith("ln_") for key in moved)
    twin, expected = copy.deepcopy(model), model(inputs)
    for adapter in model.adapters["2"]:
        adapter.up.weight.data.zero_()
    assert torch.equal(twin(inputs), expected)
    assert not torch.equal(model(inputs), expected)


@pytest.mark.parametrize("name", ["bert", "gpt2", "vit"])
@pytest.mark.parametrize("adapters", [None, 4])
def test_a_run_that_stores_only_what_it_tuned_loads_as_it_was(zoo, tmp_path, name, adapters):
    network, tuning = network_of(zoo, name), Tuning(2, 2, 2, adapters)
    prepare(network, tuning, seed=0)
    step(network)
    save_trained(network, tmp_path, tuning, whole=False)
    stored = sum(value.numel() for file in tmp_path.glob("*.safetensors") for value in load_file(file).values())
    assert stored == sum(p.numel() for p in network.model.parameters() if p.requires_grad)
    again = load_trained(Model(hf=str(zoo.folder(name))), tmp_path).model
    assert again.depth == 2
    assert torch.equal(again(network.example()), network.model(network.example()))


def test_tuned_weights_are_refused_on_another_base(zoo, tmp_path):
    network, tuning = network_of(zoo, "bert"), Tuning(3, 3, 3)
    prepare(network, tuning, seed=0)
    next(network.model.blocks[0].parameters()).data += 1
    save_trained(network, tmp_path, tuning, whole=False)
    with pytest.raises(InputError, match="was tuned from other weights"):
        load_trained(Model(hf=str(zoo.folder("bert"))), tmp_path)


@pytest.mark.filterwarnings("ignore:.*too few")
def test_one_study_finds_the_best_layer_once_tunes_around_it_and_skips_what_falls_outside(lab, zoo):
    layers = ["down-1-cut", ["best+3", "last", "last"], "full"]
    study = sentences(lab, zoo, {}, {"train.layers": layers, "seed": [0, 1]})
    kinds = [step.kind for step in lab.run(study, report=True)]
    assert (kinds.count("select"), kinds.count("train")) == (1, 6)
    (select,) = lab.steps(study, "select")
    cache = lab.results.step(select.inputs["cache"]).path
    rows = pl.read_parquet(cache / "features.parquet")
    trained_on = {step.inputs["train"] for step in lab.steps(study, "train")}
    assert {lab.freeze(study).plan.steps[select.inputs["cache"]].inputs["rows"]} == trained_on
    features = [rows[f"layer_{layer}"].to_numpy() for layer in (1, 2, 3)]
    best = int(lamina.variability(features, rows["label"].to_numpy()).argmin()) + 1

    runs = lab.table(study, "runs").filter(seed=0)
    cut, outside, full = runs.rows(named=True)
    assert [cut[key] for key in ("best_layer", "layer_bottom", "layer_top", "layer_head")] == [best] * 4
    assert (cut["tuning"], cut["layers_tuned"], full["tuning"], full["layers_tuned"]) == ("layers", 1, "full", 3)
    assert 0 < cut["trainable_parameters"] < full["trainable_parameters"] == full["parameters"]
    assert cut["step_seconds"] == pytest.approx(cut["train_seconds"] / 3)
    assert cut["peak_memory_mb"] is not None
    assert f"comes to ({best + 3}, 3, 3)" in outside["skipped"]
    assert cut["skipped"] is None
    accuracy = lab.table(study, "layers").filter(metric="accuracy")
    assert [accuracy.filter(run=run["run"])["layer"].max() for run in (cut, outside, full)] == [best, None, 3]
    assert not lab.table(study, "notices").filter(pl.col("notice").str.contains("no trained head")).height


def test_peak_memory_counts_what_is_held_after_the_reset_and_not_before():
    cpu = torch.device("cpu")
    np.ones(400_000_000, np.uint8)
    before = peak_bytes(cpu)
    reset_peak(cpu)
    idle = peak_bytes(cpu)
    np.ones(100_000_000, np.uint8)
    assert peak_bytes(cpu) - idle == pytest.approx(1e8, rel=0.1)
    assert before - idle > 3e8


def test_a_run_whose_source_was_skipped_says_why(lab):
    lab.run(study := lab.write({"run": {"train": {"start_from": {"train.layers": [4, "last", "last"]}}}}))
    assert "comes to (4, 3, 3)" in lab.table(study, "runs")["skipped"].item()


def test_full_tuning_is_the_run_without_layers_and_select_counts_only_beside_best(lab):
    def ids(**train):
        return [step.id for step in lab.steps(lab.write({"run": {"train": train}}), "train")]

    assert ids() == ids(layers="full") == ids(layers=[1, "last", "last"])
    with pytest.raises(InputError, match="select has no effect in any run"):
        ids(layers="full", select={"rows": 9})
    assert ids(layers="top-2") == ids(layers=["last-1", "last", "last"]) != ids()
    assert ids(layers="up") != ids(layers="up", select={"score": "cca"})


def test_a_transfer_chooses_and_tunes_layers_of_its_source(lab):
    write_images(lab.folder / "other.parquet", seed=5)
    train = {"layers": ["best", "best", "last"], "start_from": {"dataset": "other"}}
    study = lab.write(
        {"datasets": {"other": {"files": {"train": "other.parquet"}}}, "run": {"dataset": "bars", "train": train}}
    )
    lab.run(study)
    source, tuned = lab.folders(study, "train")
    best = lab.table(study, "runs")["best_layer"].item()
    assert (source / "model.safetensors").exists()
    assert not (tuned / "model.safetensors").exists()
    blocks = {name.split(".")[1] for name in load_file(tuned / "tuned.safetensors") if name.startswith("blocks")}
    assert blocks == {str(best - 1)}


def test_frozen_layers_come_from_the_source_and_the_rest_starts_anew(lab):
    still = {"lr": 1e-30, "weight_decay": 0.0}
    frozen = still | {"frozen_layers": 1, "start_from": {"train": {"samples": 30, "lr": 0.01}}}
    study, anew = lab.write({"run": {"train": frozen}}), lab.write({"run": {"train": still}}, name="anew")
    lab.run(study)
    lab.run(anew)
    source, tuned = lab.folders(study, "train")
    first, learnt = (load_file(folder / "model.safetensors") for folder in (*lab.folders(anew, "train"), source))
    weights = load_file(tuned / "tuned.safetensors")
    assert set(weights) == {name for name in first if name.startswith(("blocks.1", "blocks.2", "norm", "head"))}
    assert all(torch.allclose(value, first[name], atol=1e-20) for name, value in weights.items())
    assert not torch.equal(learnt["head.weight"], first["head.weight"])
    lab.run(alone := lab.write({"run": {"train": {"samples": 30, "weight_decay": 0.0}}}, name="source"))
    ours, theirs = (pl.read_parquet(lab.folders(path, "cache")[0] / "features.parquet") for path in (study, alone))
    assert ours["layer_1"].equals(theirs["layer_1"])
    assert not ours["layer_2"].equals(theirs["layer_2"])


def test_the_last_layers_can_be_frozen_too_and_only_those_between_start_anew(lab):
    frozen = {"lr": 1e-30, "weight_decay": 0.0, "frozen_layers": 1, "frozen_last": 1}
    study = lab.write({"run": {"train": frozen | {"start_from": {"train.lr": 0.01}}}})
    lab.run(study)
    source, tuned = lab.folders(study, "train")
    learnt, changed = load_file(source / "model.safetensors"), load_file(tuned / "tuned.safetensors")
    assert set(changed) == {name for name in learnt if name.startswith(("blocks.1", "norm", "head"))}
    assert not torch.equal(changed["blocks.1.mlp.fc1.weight"], learnt["blocks.1.mlp.fc1.weight"])
    export(str(study), lab.folder / "out", results=lab.results.root)
    saved = load_file(lab.folder / "out/model.safetensors")
    assert all(torch.equal(saved[name], value) for name, value in (learnt | changed).items())


@pytest.mark.parametrize(("epochs", "last", "warns"), [(20, 7, False), (7, 7, False), (6, 6, True)])
def test_patience_stops_after_so_many_validations_without_a_better_score(lab, monkeypatch, epochs, last, warns):
    scores = iter([0.5, 0.7, 0.6, 0.8, 0.7, 0.8, 0.6, 0.9])
    monkeypatch.setattr(loop, "validate", lambda *_: {"validation/accuracy": next(scores), "validation/loss": 1.0})
    train = {"epochs": epochs, "batch_size": 20, "samples": 40, "keep": "best", "patience": 3}
    lab.run(study := lab.write({"run": {"train": train}}))
    assert lab.table(study, "training")["step"].max() == 2 * last
    assert lab.table(study, "runs")["kept_step"].item() == 2 * 4
    assert any("levelled off" in notice for notice in lab.table(study, "notices")["notice"]) == warns


@pytest.mark.parametrize(
    ("train", "problem"),
    [
        ({"patience": 2}, "add `keep: best`"),
        ({"frozen_last": 1}, "adds to `frozen_layers`"),
        ({"layers": "top3"}, "unknown strategy 'top3'.*top-3"),
        ({"layers": [3, 2, "last"]}, "not in the order"),
        ({"layers": [0, "last", "last"]}, "0 is not a layer"),
        ({"layers": ["best", "last"]}, r"\[bottom, top, head\]"),
        ({"layers": "up", "label_noise": 0.5}, "true labels"),
        ({"frozen_layers": 1}, "takes layers from `start_from`"),
        ({"start_from": {"train.layers": "mid-1-cut"}}, "blocks dropped"),
    ],
)
def test_a_strategy_that_makes_no_sense_is_refused_at_load(lab, train, problem):
    with pytest.raises(InputError, match=problem):
        lab.freeze(lab.write({"run": {"train": train}}))


@pytest.mark.parametrize(
    ("train", "problem"), [({"adapters": {}}, "no place for them"), ({"layers": [1, 2, 2]}, "only its last layer")]
)
def test_what_a_resnet_cannot_do_is_refused_at_load(lab, train, problem):
    resnet = {"timm": "resnet18", "pretrained": False}
    with pytest.raises(InputError, match=problem):
        lab.freeze(lab.write({"models": {"resnet": resnet}, "run": {"model": "resnet", "train": train}}))
