"""What every family must do."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lamina.errors import InputError
from lamina.models.build import build_network, load_trained, save_trained
from lamina.models.layered import LayeredModel
from lamina.models.network import Shape
from lamina.study.architectures import FAMILIES
from lamina.study.schema.model import Model
from tests.lab import TINY_VIT
from tests.zoo import CLASSES, scramble

IMAGES, TEXT, LANGUAGE = "image-classification", "text-classification", "language-modelling"


def vit(name=TINY_VIT["timm"], **args):
    return {**TINY_VIT, "timm": name, "args": TINY_VIT["args"] | args}


def resnet(name, **args):
    return {"timm": name, "pretrained": False, "args": {"width": 0.125, "layers": [1, 2, 1, 1], **args}}


CASES = {
    "timm class token": ("timm_vit", IMAGES, vit()),
    "timm average pool": ("timm_vit", IMAGES, vit(global_pool="avg")),
    "timm attention pool": ("timm_vit", IMAGES, vit(global_pool="map")),
    "timm registers": ("timm_vit", IMAGES, vit(global_pool="avg", reg_tokens=4)),
    "timm distilled": ("timm_vit", IMAGES, vit("deit_tiny_distilled_patch16_224")),
    "timm resnet": ("timm_resnet", IMAGES, resnet("resnet18")),
    "timm bottleneck": ("timm_resnet", IMAGES, resnet("resnet50", stem="imagenet")),
    "timm deep stem": ("timm_resnet", IMAGES, resnet("resnet18d", stem="imagenet")),
    "mlp": ("mlp", IMAGES, {"family": "mlp", "args": {"width": 16, "depth": 3}}),
    "mlp without skips": ("mlp", IMAGES, {"family": "mlp", "args": {"width": 16, "depth": 3, "skip": False}}),
    "myrtle": ("myrtle", IMAGES, {"family": "myrtle", "args": {"width": 0.0625}, "preprocess": {"size": 16}}),
    "resnet164": ("resnet164", IMAGES, {"family": "resnet164", "args": {"width": 0.25, "blocks": 2}}),
    "vit": ("vit", IMAGES, {"hf": "vit"}),
    "vit resized": ("vit", IMAGES, {"hf": "vit", "preprocess": {"size": 12}}),
    "vit from scratch": ("vit", IMAGES, {"hf": "vit", "pretrained": False, "args": {"num_hidden_layers": 2}}),
    "dinov2": ("dinov2", IMAGES, {"hf": "dinov2"}),
    "dinov2 registers": ("dinov2", IMAGES, {"hf": "dinov2-registers"}),
    "resnet": ("resnet", IMAGES, {"hf": "resnet"}),
    "bert": ("bert", TEXT, {"hf": "bert"}),
    "roberta": ("roberta", TEXT, {"hf": "roberta"}),
    "xlm-roberta": ("roberta", TEXT, {"hf": "xlm-roberta"}),
    "distilbert": ("distilbert", TEXT, {"hf": "distilbert"}),
    "gpt2": ("gpt2", LANGUAGE, {"hf": "gpt2"}),
    "gpt2 classifier": ("gpt2", TEXT, {"hf": "gpt2-classifier"}),
    "llama": ("llama", LANGUAGE, {"hf": "llama"}),
    "llama classifier": ("llama", TEXT, {"hf": "llama-classifier"}),
    "clip zero-shot": ("clip", IMAGES, {"hf": "clip"}),
    "clip image tower": ("clip", "image-text", {"hf": "clip"}),
    "clip text tower": ("clip", "image-text", {"hf": "clip", "args": {"tower": "text"}}),
    "detr": ("detr", "detection", {"hf": "detr"}),
    "detr auxiliary": ("detr", "detection", {"hf": "detr-auxiliary"}),
    "wav2vec2": ("wav2vec2", "audio-classification", {"hf": "wav2vec2", "args": {"do_stable_layer_norm": True}}),
    "whisper": ("whisper", "audio-classification", {"hf": "whisper"}),
}
# With or without two special tokens, the longest is as long as there are rows.
TEXTS = ["cat", "a <|endoftext|> dog ran", "good dog", "the bird <|endoftext|>"]


@pytest.fixture(scope="module", params=CASES)
def case(request, zoo):
    family, task, settings = CASES[request.param]
    settings = Model.model_validate(settings | ({"hf": str(zoo.folder(settings["hf"]))} if "hf" in settings else {}))
    network = build_network(settings, Shape(CLASSES, 3, [8, 8], task), seed=0)
    scramble(network.model.network)
    network.model.eval()
    return FAMILIES.entries[family], settings, network


def inputs_of(network, rows=None):
    causal = network.tokenizer and network.tokenizer.library.cls_token is None
    texts = TEXTS if causal else [*TEXTS, "bad", "very good cat"]
    rows = range(len(texts)) if rows is None else rows
    if network.shape.traits.inputs == ("audio",):
        return network.preprocess([np.random.default_rng(row).random(900 + 300 * row, np.float32) for row in rows])
    images = np.random.default_rng(0).integers(0, 256, (len(texts), 8, 8, 3), dtype=np.uint8)
    inputs = dict(network.preprocess([images[row] for row in rows])) if network.preprocess else {}
    return inputs | (dict(network.tokenizer([texts[row] for row in rows])) if network.tokenizer else {})


def test_every_family_has_a_case():
    general = {"encoder", "decoder", "encoder_decoder", "vision", "stages", "timm", "timm_stages"}
    assert {family for family, _, _ in CASES.values()} == set(FAMILIES.entries) - general


@torch.no_grad()
def test_block_by_block_gives_the_model_s_own_output(case):
    model, inputs = case[2].model, inputs_of(case[2])
    assert "tokens" not in inputs or inputs["tokens"].shape[0] == inputs["tokens"].shape[1]
    assert_close(model(inputs), model.own_output(inputs), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_a_layer_is_its_block_s_output_in_the_library_s_own_pass(case):
    model, inputs = case[2].model, inputs_of(case[2], [1])
    seen = []
    hooks = [block.register_forward_hook(lambda _, __, out: seen.append(out.clone())) for block in model.blocks]
    model.own_output(inputs)
    for hook in hooks:
        hook.remove()
    # Gathered before any is compared, so that a block which worked in place would be caught.
    assert_close([state.hidden for state in model.states(model.embed(inputs))], seen, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_any_range_of_blocks_runs_on_any_subset_of_rows(case):
    model, inputs, rows = case[2].model, inputs_of(case[2]), torch.tensor([3, 0])
    early = model.advance(model.embed(inputs), until=1)
    assert_close(model.readout(model.advance(early.rows(rows), after=1)), model(inputs)[rows], rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_a_row_has_the_same_features_alone_and_in_a_batch(case):
    traits, _, network = case
    model = network.model
    together = model.advance(model.embed(inputs_of(network)))
    for row in (0, 1, 3):
        alone = model.advance(model.embed(inputs_of(network, [row])))
        for pooling in traits.poolings:
            own = model.pool(alone, pooling)[0]
            assert_close(model.pool(together, pooling)[row][: len(own)], own, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_what_planning_knows_of_the_family_is_true(case):
    traits, _, network = case
    model = network.model
    states = list(model.states(model.embed(inputs_of(network))))
    assert traits.shared_readout == model.shared_readout == (len({s.hidden.shape for s in states}) == 1)
    assert len({model.readout(states[layer - 1]).shape for layer in model.readout_layers}) == 1
    sites = [block.get_submodule(name) for block in model.blocks for name in model.adapter_sites]
    assert len(sites) == 2 * model.depth * traits.adapters
    with model.without_final_norm():
        raw = model.readout(states[-1])
    assert traits.final_norm != torch.allclose(raw, model.readout(states[-1]))


def test_a_stored_run_gives_the_same_output(case, tmp_path):
    _, settings, network = case
    save_trained(network, tmp_path)
    again = load_trained(settings, tmp_path)
    assert again.describe() == network.describe()
    with torch.no_grad():
        assert_close(again.model(inputs_of(again)), network.model(inputs_of(network)))


@pytest.mark.parametrize(
    ("settings", "maps", "millions"),
    [
        ({"family": "myrtle"}, [(128, 16), (256, 8), (512, 4)], 1.558026),
        ({"family": "resnet164"}, [(64, 32)] * 18 + [(128, 16)] * 18 + [(256, 8)] * 18, 1.7),
        ({"family": "myrtle", "args": {"width": 0.25}}, [(32, 16), (64, 8), (128, 4)], None),
        ({"family": "resnet164", "args": {"width": 0.5, "blocks": 1}}, [(32, 32), (64, 16), (128, 8)], None),
        ({"timm": "resnet18", "args": {"width": 0.25}}, sorted([(16, 32), (32, 16), (64, 8), (128, 4)] * 2), None),
        ({"timm": "resnet10t", "args": {"width": 0.125}}, [(8, 32), (16, 16), (32, 8), (64, 4)], None),
    ],
)
@torch.no_grad()
def test_a_cnn_for_cifar_has_the_published_shape_times_its_width(settings, maps, millions):
    network = build_network(Model(**settings, pretrained=False), Shape(list("0123456789"), 3, [32, 32]), seed=0)
    model = network.model
    assert [tuple(state.hidden.shape[1:3]) for state in model.states(model.embed(network.example()))] == maps
    assert not millions or sum(map(torch.numel, model.parameters())) / 1e6 == pytest.approx(millions, rel=0.003)


@pytest.mark.parametrize(
    "settings", [resnet("resnet18", width=0.0625), {"family": "resnet164", "args": {"width": 0.0625}}]
)
def test_a_narrow_cnn_on_grey_images_avoids_the_layout_that_crashes_torch_s_backward_pass(settings):
    network, layouts = build_network(Model(**settings), Shape(CLASSES, 1, [8, 8]), seed=0), []
    for module in network.model.modules():
        if getattr(module, "kernel_size", 0) == (1, 1) and module.stride == (2, 2) and module.in_channels < 8:
            module.register_forward_pre_hook(lambda _, given: layouts.append(given[0].is_contiguous()))
    network.model(network.example())
    assert layouts == [True]


def test_a_model_whose_blocks_do_not_add_up_is_refused_by_name(zoo):
    network = zoo.network("gpt2", LANGUAGE)
    ordinary = network.model.readout
    network.model.readout = lambda state: ordinary(replace(state, hidden=network.model.body.ln_f(state.hidden)))
    with pytest.raises(InputError, match="'twice-normed' is not supported"):
        LayeredModel.check(network.model, network.example(), "twice-normed")


@torch.no_grad()
def test_a_hook_on_a_block_acts_once_as_in_the_library_s_own_pass(case):
    model, inputs = case[2].model, inputs_of(case[2])
    with model.blocks[-1].register_forward_hook(lambda _, __, out: out.flip(-1).sin()):
        assert_close(model(inputs), model.own_output(inputs), rtol=1e-4, atol=1e-4)
