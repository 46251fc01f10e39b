"""Preprocessing, tokens, and which positions a feature is made of."""

import shutil
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from lamina.errors import InputError
from lamina.models import tokens
from lamina.models.build import build_network
from lamina.models.layered import State
from lamina.models.network import Shape
from lamina.models.preprocess import ImagePreprocess
from lamina.study.catalogues import catalogue, find_published
from lamina.study.schema.model import Model
from tests.lab import TINY_VIT
from tests.zoo import CLASSES

TEXT = "text-classification"


@pytest.mark.parametrize("mode", ["center", "squash"])
@pytest.mark.parametrize("size", [(37, 61), (90, 33), (16, 16)])
def test_published_preprocessing_is_timm_s(size, mode):
    from timm.data import create_transform

    image, mean, std = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8), (0.4, 0.5, 0.6), (0.1, 0.2, 0.3)
    theirs = create_transform(16, interpolation="bicubic", mean=mean, std=std, crop_pct=0.875, crop_mode=mode)
    ours = ImagePreprocess((16, 16), 3, mean, std, 0.875, squash=mode == "squash")
    assert_close(ours([image])["pixels"][0], theirs(Image.fromarray(image)))


def test_planning_picks_the_weights_that_timm_would():
    import timm

    for name in catalogue("timm"):
        if ours := find_published(name):
            theirs = timm.get_pretrained_cfg(name)
            assert (ours.name, ours.repository) == (f"{name}.{theirs.tag}", theirs.hf_hub_id)
            assert ours.has_head == bool(theirs.num_classes)
    assert find_published("resnet18").repository == "timm/resnet18.a1_in1k"


def test_timm_is_asked_once_for_each_version_even_if_the_answer_is_damaged_or_cannot_be_kept(tmp_path, monkeypatch):
    asked = []
    answer = subprocess.CompletedProcess([], 0, 'a warning\n{"net": ["module", []]}\n')
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: asked.append(1) or answer)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def times_asked(version):
        monkeypatch.setattr("importlib.metadata.version", lambda _: version)
        assert catalogue.__wrapped__("timm") == {"net": ["module", []]}
        return len(asked)

    assert [times_asked(version) for version in "112"] == [1, 1, 2]
    (kept := next((tmp_path / "lamina").glob("timm-1-*.json"))).write_text("{")
    assert [times_asked("1"), times_asked("1")] == [3, 3]
    monkeypatch.setenv("XDG_CACHE_HOME", str(kept))
    assert times_asked("1") == 4


def test_preprocess_overrides_only_what_it_names(zoo):
    grey = [np.full((20, 30, 1), 51, np.uint8)]
    for settings, side, value in [({}, 8, -0.6), ({"mean": 0.1}, 8, 0.2), ({"size": 12, "std": [0.1] * 3}, 12, -3)]:
        pixels = zoo.network("vit", "image-classification", preprocess=settings).preprocess(grey)["pixels"]
        assert_close(pixels, torch.full((1, 3, side, side), float(value)))


def test_a_patch_mean_leaves_out_the_class_token_and_the_registers(zoo):
    timm_vit = Model(**TINY_VIT | {"args": TINY_VIT["args"] | {"reg_tokens": 4}})
    networks = (
        build_network(timm_vit, Shape(CLASSES, 3, [8, 8]), 0),
        zoo.network("dinov2-registers", "image-classification"),
    )
    hidden = torch.arange(9.0).reshape(1, 9, 1)
    assert [float(network.model.pool(State(hidden), "mean")) for network in networks] == [6.5, 6.5]


def test_a_text_s_mean_leaves_out_padding_and_added_tokens_but_not_one_that_is_written(zoo):
    network = zoo.network("bert", TEXT)
    inputs = network.tokenizer(["cat [SEP] dog", "cat", ""], ["bird", "dog", ""])
    assert inputs["segments"][0].tolist() == [0, 0, 0, 0, 0, 1, 1]
    state = State(torch.arange(7.0).expand(3, 7)[..., None], inputs)
    assert network.model.pool(state, "mean")[:, 0].tolist() == [(1 + 2 + 3 + 5) / 4, (1 + 3) / 2, 1]
    assert network.model.pool(state, "last")[:, 0].tolist() == [6, 4, 2]


def test_a_text_in_pieces_has_the_tokens_of_the_whole_also_if_its_start_is_special(monkeypatch):
    import tokenizers
    import transformers

    text = " ".join(np.random.default_rng(0).choice(["the", "cat", "sat\n", "a", " mat", "état"], 3000))
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.normalizer = tokenizers.normalizers.Prepend("▁")
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.train_from_iterator([text], tokenizers.trainers.BpeTrainer(vocab_size=30, show_progress=False))
    monkeypatch.setattr(tokens, "_PIECE", 500)
    tokenizer = tokens.Tokenizer(transformers.PreTrainedTokenizerFast(tokenizer_object=core), 8, 30)
    assert tokenizer.stream(text).tolist() == core.encode(text).ids
    assert 100 <= len(tokenizer.stream(text, at_least=100)) < 1000


def test_a_folder_without_a_tokenizer_is_refused(zoo, tmp_path):
    shutil.copytree(zoo.folder("bert"), tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(InputError, match="tokenizer"):
        build_network(Model(hf=str(tmp_path / "bare")), Shape(CLASSES, 0, None, TEXT), 0)


def test_the_longest_text_that_roberta_is_said_to_take_runs(zoo):
    network = zoo.network("roberta", TEXT)
    inputs = network.tokenizer(["cat " * 99])
    assert network.model(inputs).shape == (1, 3)
    with pytest.raises(InputError, match=f"at most {inputs['tokens'].shape[1]} tokens"):
        network.tokenizer.encode(["cat"], None, 99)


@pytest.mark.parametrize(("args", "count", "side"), [({}, 11_173_962, 32), ({"width": 0.25}, 701_466, 32)])
def test_resnet18_on_small_images_is_the_usual_cifar_network(args, count, side):
    shape = Shape(list("0123456789"), 3, [32, 32])
    network = build_network(Model(timm="resnet18", pretrained=False, args=args), shape, 0)
    assert sum(parameter.numel() for parameter in network.model.parameters()) == count
    assert network.model.embed(network.example()).hidden.shape[-1] == side


def test_args_decide_the_channels_and_the_size_before_the_data_does():
    settings = Model(**TINY_VIT | {"args": TINY_VIT["args"] | {"in_chans": 3, "img_size": 12}})
    network = build_network(settings, Shape(CLASSES, 1, [8, 8]), 0)
    assert network.preprocess([np.zeros((8, 8, 1), np.uint8)])["pixels"].shape == (1, 3, 12, 12)
