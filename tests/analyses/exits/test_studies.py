"""Exits, generation and export, through the real pipeline."""

import json
import math

import numpy as np
import polars as pl
import pytest
import timm
import torch
import transformers

import lamina
from lamina.cli.export import export
from lamina.errors import InputError
from lamina.study.dotted import merged
from tests.lab import SHARED, TINY_STUDY, Lab, bars, needs_shared, write_images
from tests.zoo import CLASSES, WORDS

STUDY = merged(
    TINY_STUDY,
    {
        "datasets": {"bars": {"split": {"validation": 60}}},
        "run": {"train": {"epochs": 6}},
        "grid": {"train.objective": ["aligned", "per-layer"]},
        "analyses": {"exits": {"risk_bounds": [0.01, 0.1], "timing": {"batch_size": 16}}},
    },
)
PER_LAYER = ["train.objective=per-layer"]
PIXELS, LABELS = bars(45, seed=1)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("exits"))
    write_images(lab.folder / "train.parquet", 180)
    study = lab.write(base=STUDY)
    lab.run(study, report=True)
    return lab, study


def save(lab, study, out, **options):
    export(str(study), out, results=lab.results.root, **options)
    return lamina.load(out)


def test_the_sweep_spans_the_first_layer_s_accuracy_to_the_last_s(done):
    lab, study = done
    exits, layers = lab.table(study, "exits"), lab.table(study, "layers").filter(metric="accuracy")
    sweeps = exits.filter(pl.col("risk_bound").is_null()).partition_by("run", "rule", as_dict=True)
    assert len(sweeps) == 2 * 4
    for (run, _), rows in sweeps.items():
        first, _, last = layers.filter(run=run)["value"]
        assert rows.select("accuracy", "speedup_layers").row(-1) == (first, 3)
        assert rows.select("accuracy", "speedup_layers", "disagreement").row(0) == (last, 1, 0)


def test_calibrated_thresholds_are_timed_and_too_few_rows_promise_nothing(done):
    lab, study = done
    exits, timing = lab.table(study, "exits"), lab.table(study, "timing")
    kept, unpromised = exits.filter(risk_bound=0.1), exits.filter(risk_bound=0.01)
    assert set(kept["calibration_rows"]) == {60}
    assert kept["speedup_measured"].null_count() == 0
    # All 45 rows were timed, so real inference must leave where the cache says.
    assert timing["speedup_layers"].to_list() == pytest.approx(kept["speedup_layers"].to_list())
    assert set(unpromised.select("threshold", "speedup_layers", "speedup_measured").rows()) == {(None, 1, None)}
    assert any("it takes 230, and there are 60" in notice for notice in lab.table(study, "notices")["notice"])


def test_the_report_shows_the_trade_off_with_each_parameter_count(done):
    lab, _ = done
    folder = lab.results.study("study")
    findings = json.loads((folder / "findings.json").read_text())
    assert (folder / "figures" / "exits.png").is_file()
    assert sum("risk bound of" in sentence for sentence in findings["sentences"]) == 2
    shared, separate = sorted({int(row[1].replace(",", "")) for row in findings["overviews"][-1]["rows"]})
    assert separate - shared == 2 * 3 * 16


def test_other_test_rows_leave_the_thresholds_alone_and_retrain_nothing(done):
    lab, study = done
    sets = ["datasets.bars.limit.test=20", "analyses.exits.timing=false"]
    assert {step.kind for step in lab.run(study, sets=sets)} == {"prepare", "cache", "analyse", "exits", "tables"}
    before, after = lab.table(study, "exits"), lab.table(study, "exits", sets=sets)
    assert before["threshold"].equals(after["threshold"])
    assert after["speedup_measured"].is_null().all()


@pytest.mark.parametrize("rule", [None, "patience"])
def test_an_early_exit_export_gives_the_table_s_figures(done, tmp_path, rule):
    lab, study = done
    run = lab.table(study, "runs")["run"][1]
    (row,) = lab.table(study, "exits").filter(run=run, rule=rule or "confidence", risk_bound=0.1).to_dicts()
    found = save(lab, study, tmp_path / "out", only=PER_LAYER, risk=0.1, rule=rule).infer(PIXELS)
    assert json.loads((tmp_path / "out" / "lamina.json").read_text())["exit"]["threshold"] == row["threshold"]
    assert (np.array(found.labels) == LABELS.astype(str)).mean() == row["accuracy"]
    assert found.layers.mean() == row["mean_layer"] < 3


def test_a_cut_export_gives_that_layer_s_loss(done, tmp_path):
    lab, study = done
    run, layer = lab.table(study, "runs").row(1, named=True), 2
    found = save(lab, study, tmp_path / "out", only=PER_LAYER, depth=layer).infer(PIXELS)
    loss = torch.nn.functional.cross_entropy(torch.from_numpy(found.logits), torch.from_numpy(LABELS))
    assert set(found.layers) == {layer}
    expected = lab.table(study, "layers").filter(run=run["run"], metric="loss", layer=layer)["value"].item()
    assert loss.item() == pytest.approx(expected, rel=1e-4)


@torch.no_grad()
def test_the_default_depth_is_chosen_on_the_validation_rows(lab, zoo, texts, tmp_path):
    """The test labels are the first layer's predictions, and the validation labels the last's."""
    network = zoo.network("llama-classifier", "text-classification")
    states = network.model.states(network.model.embed(network.tokenizer(texts)))
    predicted = [[CLASSES[place] for place in network.model.readout(state).argmax(dim=1)] for state in states]
    files = {"test": "first.csv", "validation": "last.csv"}
    for name, labels in zip(files.values(), (predicted[0], predicted[-1]), strict=True):
        pl.DataFrame({"text": texts, "label": labels}).write_csv(lab.folder / name)
    base = {
        "datasets": {"words": {"task": "text-classification", "files": files}},
        "models": {"llama": {"hf": str(zoo.folder("llama-classifier"))}},
        "run": {"cache": {"splits": list(files)}},
        "analyses": {"depth": {"tolerance": 0}},
    }
    lab.run(study := lab.write(base=base))
    assert lab.table(study, "runs")["effective_depth_relative"].item() == 1
    assert set(save(lab, study, tmp_path / "out").infer(texts).layers) == {1 + predicted.index(predicted[-1])} != {1}


def test_a_run_with_its_head_on_an_inner_block_is_exported_without_the_blocks_above(lab, tmp_path):
    run = {"train": {"layers": [2, 2, 2]}, "data": {"split": {"validation": 30}}}
    lab.run(study := lab.write({"run": run}))
    save(lab, study, tmp_path / "out", risk=0.2)
    plain = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True).eval()
    logits = plain(torch.from_numpy(PIXELS[:, None] / 127.5 - 1).float())
    expected = lab.table(study, "layers").filter(metric="loss", layer=2)["value"].item()
    assert torch.nn.functional.cross_entropy(logits, torch.from_numpy(LABELS)).item() == pytest.approx(expected, 1e-4)


def test_a_run_that_was_skipped_is_not_exported(lab, tmp_path):
    lab.run(study := lab.write({"run": {"train": {"layers": ["best+3", "last", "last"]}}}))
    with pytest.raises(InputError, match="the run was skipped, since"):
        save(lab, study, tmp_path / "out")


def test_timing_keeps_to_the_cache_s_rows(done):
    lab, study = done
    options = {"sets": ["run.cache.max_rows=20", "analyses.exits={rules: patience}"], "only": PER_LAYER}
    lab.run(study, **options)
    timed = lab.table(study, "timing", **options)
    counted = lab.table(study, "exits", **options).filter(threshold=timed["threshold"][0])["speedup_layers"][0]
    assert timed.select("rows", "speedup_layers").row(0) == pytest.approx((20, counted))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"only": None}, r"2 runs match.*--only train.objective=aligned\|per-layer"),
        ({"depth": 4}, "the model has 3 layers"),
        ({"depth": 1, "risk": 0.1}, "not both"),
        ({"risk": 5}, "between 0 and 1"),
        ({"risk": 0.01}, "too few calibration rows"),
        ({"overrides": ["datasets.bars.split.validation=0"]}, "give --depth, or rows to choose it on"),
        ({"overrides": ["run.train.adapters={width: 4}"]}, "it has adapters"),
        ({"rule": "margin"}, "only with --risk"),
        ({"depth": 1, "overrides": ["run.train.lr=0.02"]}, "missing or stale"),
        ({"depth": 1, "overrides": ["run.cache.norm=false"]}, "final norm"),
    ],
)
def test_export_refuses_and_leaves_nothing(done, tmp_path, options, problem):
    with pytest.raises(InputError, match=problem):
        save(*done, tmp_path / "out", **{"only": PER_LAYER} | options)
    assert not list(tmp_path.iterdir())


def test_a_model_that_cannot_exit_early_is_not_exported_with_exits(done, tmp_path, monkeypatch):
    def refuse(_, operation):
        raise InputError(f"not supported for {operation}")

    monkeypatch.setattr("lamina.models.layered.LayeredModel.require", refuse)
    with pytest.raises(InputError, match="not supported for exits"):
        save(*done, tmp_path / "out", only=PER_LAYER, risk=0.9)


def test_export_calibrates_without_the_analysis_and_refuses_once_the_data_has_changed(lab, tmp_path):
    study = lab.write({"datasets": {"bars": {"split": {"validation": 30}}}})
    lab.run(study)
    save(lab, study, tmp_path / "first", risk=0.2)
    sets = ["analyses.exits={rules: confidence, risk_bounds: 0.2, timing: false}"]
    lab.run(study, sets=sets)
    threshold = lab.table(study, "exits", sets=sets).filter(risk_bound=0.2)["threshold"].item()
    assert json.loads((tmp_path / "first" / "lamina.json").read_text())["exit"]["threshold"] == threshold
    write_images(lab.folder / "train.parquet", 61)
    with pytest.raises(InputError, match="missing or stale"):
        save(lab, study, tmp_path / "second", depth=1)


def test_without_calibration_rows_the_study_says_so_when_loaded_and_in_its_notices(lab):
    exits = {"rules": "margin", "risk_bounds": 0.1}
    study = lab.write({"datasets": {"bars": {"split": {"validation": 0}}}, "analyses": {"exits": exits}})
    assert "no calibration rows" in "".join(lab.freeze(study).plan.notices)
    lab.run(study)
    assert "no calibration rows" in "".join(lab.table(study, "notices")["notice"])
    assert lab.table(study, "exits").filter(risk_bound=0.1).select("threshold", "calibration_rows").row(0) == (None, 0)
    assert lab.table(study, "timing")["rule"].to_list() == ["margin"]


@pytest.mark.slow
def test_a_plain_sweep_over_seeds_is_reported_as_uncalibrated(done):
    lab, _ = done
    grid, exits = {"train.objective": ["aligned"], "seed": [0, 1]}, {"rules": "patience", "timing": False}
    lab.run(lab.write(base=STUDY | {"grid": grid, "analyses": {"exits": exits}}, name="seeds"), report=True)
    sentences = json.loads((lab.results.study("seeds") / "findings.json").read_text())["sentences"]
    assert sum("picked on the reported rows" in sentence for sentence in sentences) == 1


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"models": {"tiny": {"timm": "resnet18"}}}, "fits the last layer alone"),
        ({"run": {"train": None}}, "has no trained head"),
        ({"datasets": {"bars": {"task": "regression"}}}, "is regression"),
        ({"analyses": {"generation": {}}}, "needs language-modelling"),
        ({"analyses": {"exits": {"rules": ["confidance"]}}}, "did you mean 'confidence'"),
        ({"analyses": {"exits": {"risk_bounds": [5]}}}, "less than 1"),
    ],
)
def test_an_analysis_that_fits_no_run_is_refused_when_the_study_is_loaded(lab, changes, problem):
    with pytest.raises(InputError, match=problem):
        lab.freeze(lab.write(merged({"analyses": {"exits": {}}}, changes)))


def test_runs_without_exits_are_left_out_with_a_warning(lab):
    models = {"convolutional": {"timm": "resnet18", "pretrained": False}}
    study = lab.write({"models": models, "grid": {"model": ["tiny", "convolutional"]}, "analyses": {"exits": {}}})
    assert len(lab.steps(study, "exits")) == 1
    assert "left out for some runs" in "".join(lab.freeze(study).plan.notices)


def test_a_language_model_gets_exits_generated_text_and_speculation(lab, zoo):
    words = np.random.default_rng(0).choice(WORDS[:-1], (2, 16 * 30))
    for name, text in zip(("validation", "test"), words, strict=True):
        (lab.folder / f"{name}.txt").write_text(" ".join(text))
    files, prompts = {"validation": "validation.txt", "test": "test.txt"}, {"prompts": 3, "prefix": 4, "length": 8}
    base = {
        "datasets": {"words": {"task": "language-modelling", "files": files, "max_length": 16}},
        "models": {"tiny": {"hf": str(zoo.folder("gpt2"))}},
        "analyses": {
            "exits": {"rules": "confidence", "risk_bounds": 0.2},
            "generation": {**prompts, "embedder": str(zoo.folder("bert"))},
            "speculation": {**prompts, "layers": [1, 2]},
        },
    }
    study = lab.write(base=base)
    lab.run(study, report=True)
    assert lab.table(study, "exits").filter(risk_bound=0.2)["calibration_rows"].item() == 30
    assert lab.table(study, "speculation").select("layer", "identical").rows() == [(1, 1), (2, 1)]
    quality, real = lab.table(study, "generation"), lab.table(study, "generated_text")[:3]
    assert quality["layer"].to_list() == [None, 1, 2, 3]
    assert real["continuation"].to_list() == [" ".join(words[1, at + 4 : at + 12]) for at in (0, 160, 320)]
    tokens = torch.tensor([[4 + WORDS.index(word) for word in words[1, at : at + 12]] for at in (0, 160, 320)])
    loss = zoo.original("gpt2")(tokens, labels=tokens.masked_fill(torch.arange(12) < 4, -100)).loss.item()
    assert [quality["perplexity"][3], quality["generated_perplexity"][0]] == pytest.approx([math.exp(loss)] * 2, 1e-4)
    encoder, tokenizer = zoo.original("bert").bert, transformers.AutoTokenizer.from_pretrained(zoo.folder("bert"))
    vectors = [
        encoder(**tokenizer(real[column].to_list(), return_tensors="pt")).last_hidden_state.mean(dim=1)
        for column in ("prefix", "continuation")
    ]
    assert quality["coherence"][0] == pytest.approx(torch.cosine_similarity(*vectors).mean().item(), abs=1e-5)


@pytest.mark.slow
@needs_shared
def test_aligned_training_makes_early_exit_pay_on_digits(lab):
    study = SHARED / "studies" / "digits-exits.yaml"
    only = ["train.weighting=linear"]
    lab.run(study, only=only)
    rows = lab.table(study, "exits", only=only).filter(rule="confidence", risk_bound=0.05)
    rows = rows.join(lab.table(study, "runs", only=only), on="run").sort("train.objective")
    aligned, standard = rows["speedup_layers"]
    assert aligned > max(standard, 2)
    assert rows["disagreement"].max() <= 0.05
