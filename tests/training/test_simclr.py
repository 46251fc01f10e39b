import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from torch import nn

from lamina.training import simclr
from lamina.training.augment import DRAWS, Range, colour, zoom

SIMCLR = {"objective": "simclr", "epochs": 3, "batch_size": 27}
PLAIN = Range(torch.zeros(3, 1, 1), torch.ones(3, 1, 1))


def test_the_loss_is_nt_xent():
    views = np.random.default_rng(0).normal(size=(6, 5))
    unit = views / np.linalg.norm(views, axis=1, keepdims=True)
    terms = np.exp(unit @ unit.T / 0.3)
    expected = np.mean([-np.log(terms[i, (i + 3) % 6] / (terms[i].sum() - terms[i, i])) for i in range(6)])
    assert simclr.contrastive_loss(torch.tensor(views), 0.3).item() == pytest.approx(expected, rel=1e-5)


def test_the_head_is_scikit_learn_s_logistic_regression_on_standardised_features():
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    features = (rng.normal(size=(300, 4)) + np.eye(4)[labels]) * [1, 10, 100, 1] + 30
    scaled = (features - features.mean(0)) / features.std(0)
    expected = LogisticRegression(C=1 / (300 * simclr.HEAD_DECAY), tol=1e-8).fit(scaled, labels).predict_proba(scaled)
    linear, given = nn.Linear(4, 3), torch.tensor(features, dtype=torch.float32)
    simclr._regress(linear, given, torch.tensor(labels))
    assert linear(given).softmax(1).detach().numpy() == pytest.approx(expected, abs=5e-3)


def test_labels_reach_only_the_head_which_then_predicts(lab, monkeypatch):
    views, real = [], simclr.simclr
    monkeypatch.setattr(simclr, "simclr", lambda *a, **k: views.append(a[2].inputs["pixels"]) or real(*a, **k))
    study = lab.write({"run": {"train": SIMCLR}, "grid": {"train.label_noise": [0.0, 1.0]}})
    lab.run(study)
    true, random = (load_file(folder / "model.safetensors") for folder in lab.folders(study, "train"))
    assert {name for name in true if not torch.equal(true[name], random[name])} == {"head.weight", "head.bias"}
    assert (true["norm.weight"] != 1).all()
    assert len(views[0]) == 54
    assert not any(torch.equal(*pair) for pair in zip(*views[0].chunk(2), strict=True))
    accuracy = lab.table(study, "layers").filter(metric="accuracy", layer=3)["value"]
    assert accuracy[0] > 0.6 > accuracy[1]
    assert lab.table(study, "training").filter(metric="validation/accuracy")["step"].to_list() == [6, 6]


def test_zoom_shows_the_part_that_was_drawn():
    ramp = torch.arange(32.0).expand(2, 3, 32, 32)
    chance = torch.tensor([[1.0, 0.5, 0.3, 0.3], [1 / 16, 0.5, 1.0, 0.5]])
    whole, right_half = zoom(ramp, chance, PLAIN)
    assert torch.allclose(whole, ramp[0], atol=1e-4)
    assert torch.allclose(right_half[0, 0, :-1], 15.75 + torch.arange(31) / 2, atol=1e-4)


def test_colour_spares_some_images_greys_others_and_stays_in_range():
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(2000, 3, 2, 2, generator=generator)
    found = colour(images, torch.rand(2000, DRAWS, generator=generator), PLAIN)
    same = (found - images).abs().flatten(1).amax(1) < 1e-5
    grey = found.std(dim=1).flatten(1).amax(1) < 1e-6
    assert (same.float().mean().item(), grey.float().mean().item()) == pytest.approx((0.16, 0.2), abs=0.03)
    assert found.min() >= 0
    assert found.max() <= 1
