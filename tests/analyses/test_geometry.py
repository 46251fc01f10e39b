"""The measures inside a study, against plain timm and NumPy."""

import numpy as np
import polars as pl
import pytest
import torch
from scipy.stats import spearmanr

from lamina.errors import InputError
from lamina.measures import compare
from tests.lab import Lab, bars
from tests.pipeline.test_numbers import plain_model, tokens_by_layer, values

SHAPES = {"deep": {"depth": 5}, "wide": {"embed_dim": 24}}
STUDY = {
    "plugins": {"gap": "mine.py:gap", "size": "mine.py:size"},
    "run": {"train": {"epochs": 6}},
    "grid": {"shape": {name: {"model_args": args} for name, args in SHAPES.items()}},
    "analyses": {
        "similarity": {
            "measures": ["cka", "cosine", "cka_deconfounded", "gap"],
            "baseline": True,
            "subsample": 100,
            "pairs": {"name": "shapes", "vary": "shape"},
        },
        "profile": {"measures": ["block_influence", "effective_rank", "size"]},
        "skipping": None,
    },
}
PIXELS, LABELS = bars(45, seed=1)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("geometry"))
    (lab.folder / "mine.py").write_text(
        "def gap(x, y):\n    return x.std() - y.std()\ndef size(x):\n    return x.std()\n"
    )
    study = lab.write(STUDY)
    lab.run(study, report=True)
    models = [
        plain_model(folder, **args) for folder, args in zip(lab.folders(study, "train"), SHAPES.values(), strict=True)
    ]
    features = [[tokens[:, 0].double().numpy() for tokens in tokens_by_layer(model, PIXELS)] for model in models]
    tables = {name: lab.table(study, name) for name in ("runs", "layers", "similarity", "notices")}
    return tables, models, features, lab


def test_runs_of_different_architectures_are_compared_once_and_cosine_is_left_out(done):
    tables, _, (deep, wide), lab = done
    between, norm = tables["similarity"].filter(experiment="shapes"), np.linalg.norm
    assert between.select("run_a", "run_b").unique().rows() == [tuple(tables["runs"]["run"])]
    centred = [[x - x.mean(0) for x in layers] for layers in (deep, wide)]
    cka = [norm(x.T @ y) ** 2 / norm(x.T @ x) / norm(y.T @ y) for x in centred[0] for y in centred[1]]
    assert values(between, measure="cka") == pytest.approx(cka, abs=1e-4)
    assert values(between, measure="gap") == pytest.approx([x.std() - y.std() for x in deep for y in wide], abs=1e-4)
    deconfounded = compare(deep, wide, ["cka_deconfounded"], inputs=PIXELS)["cka_deconfounded"]
    assert values(between, measure="cka_deconfounded") == pytest.approx(deconfounded.ravel(), abs=1e-3)
    assert "cosine" not in between["measure"]
    assert any("equal widths" in notice for notice in tables["notices"]["notice"])
    assert (lab.results.study("study") / "figures/between-1-cka_debiased-test.png").exists()


def test_the_baseline_is_far_below_the_value(done):
    rows = done[0]["similarity"].filter(pl.col("measure") == "cka", pl.col("layer_a") == pl.col("layer_b"))
    assert rows["baseline"].max() < 0.3 < rows["value"].min()
    assert set(rows["samples"]) == {45}


def test_the_profile_starts_at_the_first_block(done):
    tables, (model, _), (deep, _), _ = done
    layers = tables["layers"].filter(run=tables["runs"]["run"][0])
    embedding = (model.cls_token + model.pos_embed[:, :1])[0].double().numpy()
    influence = [
        1 - torch.cosine_similarity(torch.tensor(x), torch.tensor(y)).mean()
        for x, y in zip([embedding, *deep], deep, strict=False)
    ]
    assert values(layers, metric="block_influence") == pytest.approx(np.array(influence), abs=1e-5)
    assert values(layers, metric="size") == pytest.approx([x.std() for x in deep], abs=1e-5)
    assert not any("layer 0" in notice for notice in tables["notices"]["notice"])


def test_skipping_a_block_equals_a_model_without_it(done):
    tables, (model, _), _, _ = done
    blocks, losses = list(model.blocks), []
    for skipped in blocks:
        model.blocks = torch.nn.Sequential(*(block for block in blocks if block is not skipped))
        losses.append(
            torch.nn.functional.cross_entropy(model(torch.tensor(PIXELS)[:, None] / 127.5 - 1), torch.tensor(LABELS))
        )
    model.blocks = torch.nn.Sequential(*blocks)
    assert values(tables["layers"], run=tables["runs"]["run"][0], metric="loss_if_skipped") == pytest.approx(
        np.array(losses), abs=1e-5
    )


def test_intervals_are_near_the_normal_ones_and_rank_correlations_leave_out_the_last_layer(done):
    tables, _, (deep, _), _ = done
    run = tables["runs"].row(0, named=True)
    layers = tables["layers"].filter(run=run["run"])
    cosines = torch.cosine_similarity(*(torch.tensor(x - x.mean(0)) for x in (deep[0], deep[-1]))).numpy()
    first = layers.filter(metric="cosine_to_last", layer=1).row(0, named=True)
    assert first["high"] - first["low"] == pytest.approx(2 * 1.96 * cosines.std() / 45**0.5, rel=0.15)
    assert (
        layers.filter(metric="accuracy")
        .select((pl.col("low") <= pl.col("value")) & (pl.col("value") <= pl.col("high")))
        .to_series()
        .all(ignore_nulls=False)
    )
    expected = spearmanr(
        values(layers, metric="cosine_to_last")[:-1], values(layers, metric="cka_to_last")[:-1]
    ).statistic
    assert run["cosine_tracks_cka"] == pytest.approx(expected)


def test_runs_on_different_rows_are_refused_when_planned(lab):
    pairs = {"name": "rows", "vary": "data.limit.test"}
    with pytest.raises(InputError, match="are not reported on the same rows"):
        lab.freeze(lab.write({"grid": {"data.limit.test": [20, 30]}, "analyses": {"similarity": {"pairs": pairs}}}))
