"""`analyses.selection` in the pipeline."""

import json

import numpy as np
import polars as pl
import pytest

import lamina
from lamina.activations.classifier import read_classifiers
from lamina.activations.parquet import FeatureCache
from lamina.activations.scores import read_scores
from lamina.analyses.selection.scores import scored_rows
from lamina.errors import InputError, Notice
from lamina.report.tables import load_tables
from lamina.study.schema.run import ScoredRows
from tests.lab import TINY_VIT
from tests.report.kit import lay_out, made_up_tables, sentences

LABELS = np.repeat([0, 1, 2], [600, 100, 300])


def cache_of(lab, path, role, place=0):
    return lab.results.step(lab.steps(path, "analyse")[place].inputs[role]).path


def findings(lab, path):
    return json.loads((lab.folders(path, "report")[0] / "findings.json").read_text())


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({}, [600, 100, 300]),
        ({"rows": 200}, [120, 20, 60]),
        ({"minority": 0.5}, [67, 100, 33]),
        ({"minority": 0.04}, [600, 38, 300]),
        ({"rows": 200, "minority": 0.25, "subset": 1}, [100, 50, 50]),
    ],
)
def test_a_subset_has_the_size_and_the_balance_that_were_asked_for(settings, counts):
    assert np.bincount(LABELS[scored_rows(LABELS, ScoredRows(**settings))]).tolist() == counts


def test_subsets_are_nested_by_size_and_disjoint_by_number():
    small, large, other = (
        scored_rows(LABELS, ScoredRows(rows=rows, subset=subset)) for rows, subset in ((50, 0), (200, 0), (200, 4))
    )
    assert large[small].all()
    assert not (large & other).any()
    with pytest.raises(InputError, match="only the disjoint subsets 0 to 4"):
        scored_rows(LABELS, ScoredRows(rows=200, subset=5))
    with pytest.raises(InputError, match="leaves 1 of 100 rows to the rarest class"):
        scored_rows(LABELS, ScoredRows(rows=100, minority=0.01))
    with pytest.warns(Notice, match="asks for 500 rows, and the cache allows 200"):
        scored_rows(LABELS, ScoredRows(rows=500, minority=0.5))


@pytest.mark.filterwarnings("ignore:24 rows are too few")
def test_subsets_and_the_probe_share_one_cache_and_each_run_has_its_own_scores(lab, study):
    sections = {"run": {"cache": {"pooling": "mean"}}, "analyses": {"selection": {"scores": ["variability", "rank"]}}}
    grid = {"selection.rows": [None, 24], "selection.minority": [None, 0.25]}
    lab.run(study("texts", "bert-masked", **sections))
    path = study("texts", "bert-masked", grid=grid, **sections)
    assert {step.kind for step in lab.run(path, report=True)} == {"analyse", "tables", "report"}
    assert len(lab.steps(path, "cache")) == 2
    runs, layers = lab.table(path, "runs"), lab.table(path, "layers").sort("layer")
    assert runs["scored_rows"].to_list() == [45, 40, 24, 24]
    cache = FeatureCache(cache_of(lab, path, "selection"))
    few = cache.where(scored_rows(cache.column("label"), ScoredRows(rows=24))).select([1, 2, 3])
    row = runs.row(2, named=True)
    curve, probe = (layers.filter(run=row["run"], metric=name)["value"].to_numpy() for name in ("variability", "probe"))
    assert curve == pytest.approx(lamina.variability(few, few.column("label")))
    assert row["variability_best_layer"] == 1 + curve.argmin()
    assert row["variability_tracks_probe"] == pytest.approx(np.corrcoef(curve, probe)[0, 1])
    assert row["variability_roughness"] == pytest.approx((curve @ [1, -2, 1]) ** 2 / curve.var())
    said, best = findings(lab, path), runs["variability_best_layer"][0]
    assert any(
        f"`train.layers: [1, {best}, last]`" in text and "45 training rows" in text for text in said["sentences"]
    )
    assert any("24 rows are too few to trust" in text for text in said["notices"])
    assert (lab.folders(path, "report")[0] / "figures/rank-against-probe.png").exists()


def test_no_layer_is_named_best_from_test_rows(lab, study):
    path = study("texts", "bert-masked", analyses={"selection": {"split": "test", "pooling": "mean"}})
    lab.run(path)
    assert lab.table(path, "layers").filter(metric="variability", split="test").height == 3
    assert [name for name in lab.table(path, "runs").columns if "best" in name] == []


def test_no_layer_is_named_best_where_some_are_not_cached(lab, study):
    path = study("texts", "bert-masked", run={"cache": {"layers": [1]}}, analyses={"selection": {"probe": False}})
    lab.run(path)
    tables = load_tables(lab.folders(path, "tables")[0])
    assert tables["layers"].filter(metric="variability")["layer"].to_list() == [1, 3]
    assert "variability_best_layer" not in tables["runs"].columns
    assert list(sentences("selection", tables, lay_out(tables["runs"], []))) == []


def test_rows_to_score_need_the_analysis(lab, study):
    with pytest.raises(InputError, match=r"run\.selection.*the study has none"):
        lab.freeze(study("texts", "bert", run={"selection": {"rows": 20}}))


@pytest.mark.parametrize(
    ("data", "model", "run", "layers"),
    [
        ("texts", "roberta", {}, [1, 2, 3]),
        ("images", "resnet", {"train": {"epochs": 1}}, [3]),
        (
            "images",
            TINY_VIT | {"timm": "deit_tiny_distilled_patch16_224"},
            {"train": {"epochs": 1, "lr": 0.01, "objective": "per-layer"}},
            [1, 2, 3],
        ),
    ],
    ids=["pooler", "last layer only", "two heads for each layer"],
)
def test_nc3_and_nc4_are_of_the_features_from_which_the_classifier_gives_the_model_s_output(
    lab, study, data, model, run, layers
):
    selection = {"scores": ["nc3", "nc4"], "split": "test", "probe": False}
    path = study(data, model, run=run, analyses={"selection": selection})
    lab.run(path)
    folder, found = cache_of(lab, path, "classifier"), lab.table(path, "layers").sort("layer")
    cache, (scores, labels) = FeatureCache(folder), read_scores(cache_of(lab, path, "test"))
    assert found.filter(metric="nc3")["layer"].to_list() == layers
    for place, (layer, (weight, bias)) in enumerate(read_classifiers(folder, layers).items()):
        features = cache.read(layer).astype(float)
        logits = features @ weight.T + bias
        losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels]
        assert losses == pytest.approx(scores["loss"][place], abs=1e-5)
        means = np.array([features[labels == label].mean(axis=0) for label in range(3)])
        nearest = np.linalg.norm(features[:, None] - means, axis=2).argmin(axis=1)
        agreement = np.mean(nearest == scores["prediction"][place])
        assert found.filter(metric="nc4", layer=layer)["value"].item() == pytest.approx(agreement)


def test_a_model_without_a_trained_classifier_gets_the_other_scores_and_a_notice(lab, study):
    path = study("texts", "bert-masked", analyses={"selection": {"scores": ["nc1", "nc3"]}})
    lab.run(path)
    assert {"nc1", "nc3"} & set(lab.table(path, "layers")["metric"]) == {"nc1"}
    assert lab.table(path, "notices").filter(pl.col("notice").str.contains("so it gets no nc3")).height == 1


def test_the_cca_score_cannot_look_up_the_copies_of_its_rows(lab):
    rows = pl.read_parquet(lab.folder / "train.parquet").with_columns(pl.col("label").shuffle(seed=0))
    pl.concat([rows] * 4).sample(fraction=1, shuffle=True, seed=0).write_parquet(lab.folder / "train.parquet")
    args = {"embed_dim": 128, "depth": 1, "global_pool": "avg"}
    study = lab.write({"run": {"train": None, "model_args": args}, "analyses": {"selection": {"scores": "cca"}}})
    lab.run(study)
    # The labels are random, so only a fit that has met a row's copy can correlate with them.
    assert lab.table(study, "layers").filter(metric="cca")["value"].max() < 0.5


def test_each_label_of_a_data_set_gets_its_own_best_layer():
    probes = {"digit": [0.5, 0.9, 0.7], "speaker": [0.8, 0.8, 0.3]}
    tables = made_up_tables({("net", "standard", "linear", 0): [0.5]})
    runs = {"run": list(probes), "data.label": list(probes), "model": "net", "dataset": "clips", "scored_rows": 60}
    tables["runs"] = pl.DataFrame(runs | {"train_seconds": None})
    tables["settings"] = pl.DataFrame(schema=dict.fromkeys(("run", "setting", "value"), pl.String))
    rows = [
        (label, "test", layer, metric, value, None, None)
        for label, curve in probes.items()
        for layer, probe in enumerate(curve, start=1)
        for metric, value in (("probe", probe), ("variability", 1 - probe))
    ]
    tables["layers"] = pl.DataFrame(rows, tables["layers"].schema, orient="row")
    layout = lay_out(tables["runs"], [{"name": "data.label", "sets": ["data.label"]}], labels={"data.label": "Label"})
    peaks = "Test probe score is highest at layer 2 (0.900) for digit; at layer 1 (0.800) for speaker."
    assert peaks in sentences("layers", tables, layout)
    assert [text.partition(" of 3")[0] for text in sentences("selection", tables, layout)] == [
        "For net on clips, digit, variability ν is lowest at layer 2",
        "For net on clips, speaker, variability ν is lowest at layer 1",
    ]
