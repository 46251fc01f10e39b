"""The tables against plain timm and float64 NumPy."""

import numpy as np
import polars as pl
import pytest
import timm
import torch
from safetensors.torch import load_file

import lamina
from tests.lab import TINY_VIT, Lab, bars


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("numbers"))
    stitching = [{"name": "seeds", "vary": "seed", "top": {"seed": 0}}]
    study = lab.write(
        {
            "run": {"train": {"epochs": 8}},
            "grid": {"seed": [0, 1]},
            "analyses": {"similarity": {}, "stitching": stitching},
        }
    )
    lab.run(study)
    return lab, study


def plain_model(folder, **args):
    model = timm.create_model(TINY_VIT["timm"], img_size=8, in_chans=1, num_classes=3, **TINY_VIT["args"] | args)
    model.load_state_dict(load_file(folder / "model.safetensors"))
    return model.eval().requires_grad_(False)


def tokens_by_layer(model, pixels):
    outputs = []
    hooks = [block.register_forward_hook(lambda _, __, out: outputs.append(out.clone())) for block in model.blocks]
    model(torch.tensor(pixels)[:, None] / 127.5 - 1)
    for hook in hooks:
        hook.remove()
    return outputs


def values(table, **where):
    return table.filter(**where)["value"].to_numpy()


def test_layer_metrics_and_similarities_match_their_definitions(done):
    lab, study = done
    model, (pixels, labels) = plain_model(lab.folders(study, "train")[0]), bars(45, seed=1)
    tokens = tokens_by_layer(model, pixels)
    logits = torch.stack([model.forward_head(model.norm(layer)) for layer in tokens]).double()
    predictions = logits.argmax(-1).numpy()
    settled = [next(at for at in range(3) if (row[at:] == row[-1]).all()) for row in predictions.T]
    centred = [x - x.mean(0) for layer in tokens for x in [layer[:, 0].double().numpy()]]
    norm = np.linalg.norm
    cosine = np.array([[((x * y).sum(1) / norm(x, axis=1) / norm(y, axis=1)).mean() for y in centred] for x in centred])
    cka = np.array([[norm(x.T @ y) ** 2 / norm(x.T @ x) / norm(y.T @ y) for y in centred] for x in centred])
    expected = {
        "accuracy": (predictions == labels).mean(1),
        "loss": -logits.log_softmax(-1).numpy()[:, np.arange(45), labels].mean(1),
        "saturated_at": np.bincount(settled, minlength=3) / 45,
        "cosine_to_last": cosine[:, -1],
        "cka_to_last": cka[:, -1],
    }
    assert expected["accuracy"][-1] > 0.6
    run = lab.table(study, "runs").row(0, named=True)
    for metric, by_layer in expected.items():
        assert values(lab.table(study, "layers"), run=run["run"], metric=metric) == pytest.approx(by_layer, abs=1e-4)
    for measure, matrix in {"cosine": cosine, "cka": cka}.items():
        found = values(lab.table(study, "similarity"), run_a=run["run"], measure=measure)
        assert found == pytest.approx(matrix.ravel(), abs=1e-4)
    assert lamina.similarity(lab.folders(study, "cache")[0]) == pytest.approx(cka, abs=1e-4)
    accuracy = expected["accuracy"]
    assert run["effective_depth_relative"] == 1 + next(at for at in range(3) if accuracy[at] >= accuracy[-1] - 0.01)


def test_polars_reads_the_cache_with_its_ids_and_labels(done):
    lab, study = done
    cache = pl.read_parquet(lab.folders(study, "cache")[0] / "features.parquet")
    pixels, labels = bars(45, seed=1)
    assert cache["sample_id"].to_list() == list(range(45))
    assert cache["label"].to_list() == labels.tolist()
    expected = tokens_by_layer(plain_model(lab.folders(study, "train")[0]), pixels)[1][:, 0]
    assert cache["layer_2"].to_numpy() == pytest.approx(expected.numpy(), abs=1e-5)


def test_stitching_matches_least_squares_on_the_training_rows_alone(done):
    lab, study = done
    top, bottom = map(plain_model, lab.folders(study, "train"))
    training = next(folder for folder in lab.folders(study, "prepare") if "-train-" in folder.name)
    fit_pixels = bars(60, seed=0)[0][pl.read_ipc(training / "rows.arrow")["sample_id"].to_numpy()]
    pixels, labels = bars(45, seed=1)

    def design(tokens):
        return np.c_[tokens.flatten(0, 1).double().numpy(), np.ones(tokens.shape[0] * tokens.shape[1])]

    errors = []
    for at in range(3):
        source, target = (tokens_by_layer(model, fit_pixels)[at] for model in (bottom, top))
        weights = np.linalg.lstsq(design(source), target.flatten(0, 1).double().numpy(), rcond=1e-7)[0]
        stitched = torch.tensor(design(tokens_by_layer(bottom, pixels)[at]) @ weights).float().reshape(45, -1, 16)
        logits = top.forward_head(top.norm(top.blocks[at + 1 :](stitched)))
        errors.append((logits.argmax(-1).numpy() != labels).mean())
    table, runs = lab.table(study, "stitching"), lab.table(study, "runs")["run"]
    pair = table.filter(pl.col("control").is_null())
    top_error = 1 - values(lab.table(study, "layers"), run=runs[0], metric="accuracy", layer=3)[0]
    assert pair.select("bottom", "top", "unit").unique().rows() == [(runs[1], runs[0], "share")]
    assert pair["error"].to_list() == pytest.approx(errors)
    assert pair["penalty"].to_list() == pytest.approx(np.array(errors) - top_error)
    assert table.filter(control="self")["penalty"].to_list() == [0, 0, 0]
    assert table.filter(control="random").height == 3


def test_an_untrained_model_gets_geometry_and_no_accuracy(lab):
    study = lab.write({"run": {"train": None}})
    lab.run(study)
    metrics = set(lab.table(study, "layers")["metric"])
    assert "cka_to_last" in metrics
    assert not metrics & {"accuracy", "loss", "saturated_at"}
    assert "no trained head" in " ".join(lab.table(study, "notices")["notice"])
