"""Shrinking as a study's analysis, through the real pipeline."""

import polars as pl
import pytest

from lamina.errors import InputError
from tests.tasks.conftest import sentences, study  # noqa: F401

WAYS = {"keep": [1, 2], "choose": ["top", "greedy"], "repair": ["none"]}


def test_cutting_off_the_top_scores_as_that_layer_does(lab, zoo, study):  # noqa: F811
    claim = {
        "claim": "It is small",
        "figure": {"metric": "parameters", "choose": "top", "layer": 1},
        "expect": "lower",
        "than": 10**6,
    }
    path = study("prose", "gpt2", analyses={"shrinking": WAYS}, claims=[claim])
    lab.run(path)
    table, layers = lab.table(path, "shrinking"), lab.table(path, "layers").filter(metric="loss").sort("layer")
    tops = table.filter(pl.col("choose").ne_missing("greedy")).sort("keep")
    assert tops["value"].to_list() == pytest.approx(layers["value"].to_list(), rel=1e-4)
    assert all(low < value < high for low, value, high in tops.select("low", "value", "high").rows())
    assert tops["change"].to_list()[:2] == pytest.approx((layers["value"] - layers["value"][2])[:2].to_list(), abs=1e-5)
    assert tops["blocks"].to_list() == ["1", "1 2", "1 2 3"]
    library = zoo.original("gpt2")
    block = sum(one.numel() for one in library.transformer.h[0].parameters())
    assert tops["parameters"].to_list() == [library.num_parameters() - gone * block for gone in (2, 1, 0)]
    assert lab.table(path, "claims")["effect"].to_list() == [library.num_parameters() - 2 * block]


def test_the_reported_rows_have_no_part_in_a_model_and_copies_of_training_rows_are_left_out(lab, study):  # noqa: F811
    path = study("texts", "bert", analyses={"shrinking": {"keep": [2], "repair": ["distil"], "distil_tokens": 500}})
    lab.run(path)
    train = pl.read_csv(lab.folder / "train.csv")
    new = sentences(40, seed=7).filter(~pl.col("text").is_in(train["text"].to_list()))
    pl.concat([train[:9], new]).write_csv(lab.folder / "test.csv")
    assert {step.kind for step in lab.run(path)} == {"prepare", "cache", "analyse", "assess", "tables"}
    assert lab.table(path, "shrinking")["samples"].to_list() == [len(new)] * 2


@pytest.mark.parametrize(
    ("data", "model", "changes", "problem"),
    [
        ("images", "resnet", {}, "the widths of 'model' differ by layer"),
        ("boxes", "detr", {}, "needs a model whose readout is its prediction"),
        ("texts", "bert", {"files": {"train": "test.csv", "test": "test.csv"}}, "may include the test rows"),
        ("texts", "bert", {}, "`analyses.shrinking.keep` has 4, and the model has 3 blocks"),
    ],
)
def test_what_cannot_be_shrunk_is_refused(lab, study, data, model, changes, problem):  # noqa: F811
    with pytest.raises(InputError, match=problem):
        lab.run(study(data, model, datasets={"data": changes}, analyses={"shrinking": {"keep": [4]}}))


def test_a_study_that_scores_no_layer_has_no_cache_and_refuses_what_would_read_one(lab):
    assert not lab.steps(lab.write({"run": {"cache": {"layers": []}}}), "cache")
    with pytest.raises(InputError, match=r"profile.*`run.cache.layers` is empty"):
        lab.freeze(lab.write({"run": {"cache": {"layers": []}}, "analyses": {"profile": {}}}))
