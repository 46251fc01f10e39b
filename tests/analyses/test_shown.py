"""The report shows debiased CKA without a window's first position, and the tables keep the plain forms."""

import numpy as np
import polars as pl
import pytest

from lamina.activations.parquet import FeatureCache
from lamina.analyses.layers.figures import charts as layer_charts
from lamina.analyses.similarity.report import charts as similarity_charts
from lamina.cli.inspect import _print_layers
from lamina.report.tables import load_tables, save_tables
from tests.hsic import debiased_cka
from tests.lab import TINY_VIT
from tests.report.kit import lay_out, sentences


def drawn(tables):
    layout = lay_out(tables["runs"], [])
    return {chart.name: chart for of in (layer_charts, similarity_charts) for chart in of(tables, layout)}


def plain_cka(x, y):
    x, y, norm = x - x.mean(0), y - y.mean(0), np.linalg.norm
    return norm(x.T @ y) ** 2 / norm(x.T @ x) / norm(y.T @ y)


def test_a_language_model_is_shown_without_first_positions(lab, study, capsys):
    analyses = {"similarity": {"measures": ["cka", "cka_deconfounded"]}, "profile": {"measures": "update_size"}}
    path = study("prose", "gpt2", analyses=analyses)
    lab.run(path)
    cache, tables = FeatureCache(lab.folders(path, "cache")[0]), load_tables(lab.folders(path, "tables")[0])
    whole = [cache.read(layer).astype(float) for layer in cache.layers]
    later = [x[cache.column("sample_id") % 16 > 0] for x in whole]
    matrix = np.array([[debiased_cka(x, y) for y in later[1:]] for x in later[1:]])
    assert abs(matrix[0, -1] - debiased_cka(whole[1], whole[-1])) > 1e-4
    kept = tables["layers"].filter(metric="cka_to_last")["value"].to_list()
    assert kept == pytest.approx([plain_cka(x, whole[-1]) for x in whole[1:]], abs=1e-5)

    charts = drawn(tables)
    assert charts["cka_debiased_to_last-test"].figure.axes[0].lines[0].get_ydata() == pytest.approx(
        matrix[:, -1], abs=1e-5
    )
    steps = np.linalg.norm(np.diff(later, axis=0), axis=2) / np.linalg.norm(later[:-1], axis=2)
    assert charts["update_size_past_first-test"].figure.axes[0].lines[0].get_ydata() == pytest.approx(
        steps.mean(1), abs=1e-5
    )
    squares = charts["similarity-cka_debiased_past_first-test"]
    assert squares.figure.axes[0].collections[0].get_array().data == pytest.approx(matrix, abs=1e-5)
    assert "cka_debiased_past_first" in squares.caption
    assert not charts.keys() & {"cka_to_last-test", "similarity-cka-test", "update_size-test"}

    save_tables(tables, lab.folder / "tables")
    _print_layers(lab.folder / "tables")
    first = next(line.split() for line in capsys.readouterr().out.splitlines() if line.split()[:1] == ["1"])
    assert first[-1] == f"{matrix[0, -1]:.3f}"


def test_few_wide_samples_are_shown_debiased_between_runs_and_in_the_findings(lab, study):
    model = TINY_VIT | {"args": TINY_VIT["args"] | {"embed_dim": 64, "depth": 4}}
    similarity = {"measures": "cka", "pairs": {"name": "seeds", "vary": "seed"}}
    path = study("images", model, grid={"seed": [0, 1]}, analyses={"similarity": similarity})
    lab.run(path)
    tables = load_tables(lab.folders(path, "tables")[0])
    caches = [FeatureCache(folder) for folder in lab.folders(path, "cache") if "-test-" in folder.name]
    one, other = ([cache.read(layer) for layer in range(1, 5)] for cache in caches)
    squares = drawn(tables)["between-1-cka_debiased-test"].figure.axes[0].collections[0].get_array().data
    assert squares == pytest.approx(np.array([[debiased_cka(x, y) for y in other] for x in one]), abs=1e-4)
    tables["layers"] = tables["layers"].filter(pl.col("metric").str.starts_with("cka"))
    mean = np.mean([debiased_cka(layers[0], layers[-1]) for layers in (one, other)])
    first, tracking = sentences("layers", tables, lay_out(tables["runs"], []))[-2:]
    assert first.startswith(f"Test debiased CKA to the last layer goes from {mean:.3f}")
    assert tracking.endswith("with debiased CKA.")
