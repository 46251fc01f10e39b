"""The baseline with a classifier for each layer."""

import pytest
import timm
import torch
from safetensors.torch import load_file
from torch.nn.functional import linear

from lamina.models.build import load_trained
from lamina.models.families.timm_vit import TimmViT
from lamina.models.layered import State
from lamina.study.schema.model import Model
from tests.lab import TINY_VIT


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("name", "shared", "separate", "saving"),
    [("deit_small_patch16_224", 22.05, 26.27, 16.07), ("deit_base_patch16_224", 86.57, 95.02, 8.89)],
)
def test_one_classifier_saves_the_parameters_that_the_paper_says(name, shared, separate, saving):
    with torch.device("meta"):
        model = TimmViT(timm.create_model(name))
    one = count(model)
    model.separate_classifiers()
    assert (round(one / 1e6, 2), round(count(model) / 1e6, 2)) == (shared, separate)
    assert 100 * (1 - one / count(model)) == pytest.approx(saving, abs=0.01)


def test_a_stored_run_reads_each_layer_with_that_layer_s_classifier(lab):
    study = lab.write({"grid": {"train.objective": ["aligned", "per-layer"]}})
    lab.run(study)
    shared, separate = lab.table(study, "runs")["parameters"]
    assert separate - shared == 2 * 3 * 16
    folder = lab.folders(study, "train")[1]
    network = load_trained(Model(**TINY_VIT), folder)
    model, inner = network.model, load_file(folder / "classifiers.safetensors")
    weights = [inner["0.0"], inner["1.0"], load_file(folder / "model.safetensors")["head.weight"]]
    assert len({weight.sum().item() for weight in weights}) == 3
    for state, weight in zip(model.states(model.embed(network.example())), weights, strict=True):
        expected = linear(model.network.norm(state.hidden[:, 0]), weight, model.network.head.bias)
        torch.testing.assert_close(model.readout(state.rows(torch.tensor([1]))), expected[1:])
    with pytest.raises(ValueError, match="the state's layer is None"):
        model.readout(State(state.hidden))
