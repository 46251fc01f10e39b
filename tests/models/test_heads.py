"""Trained heads against the data's classes, and a user's own checkpoints."""

import argparse

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from lamina.errors import InputError, Notice
from lamina.models.build import build_network
from lamina.models.classes import by_name, imagenet_classes
from lamina.models.network import Shape
from lamina.study.schema.model import Model
from tests.lab import TINY_VIT
from tests.zoo import CLASSES, scramble

TEXT = "text-classification"
PIXELS = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("classes", "head", "order"),
    [
        (["Dog", "bird", "cat"], "by-name", [2, 0, 1]),
        (["dog", "cat"], "by-name", [2, 1, 0]),
        (["x", "y", "z"], ["z", "x", "y"], [1, 2, 0]),
        (["1", "2"], "by-index", [1, 2, 0]),
    ],
)
@torch.no_grad()
def test_the_data_s_classes_come_first_among_a_trained_head_s_outputs(zoo, classes, head, order):
    network = zoo.network("vit", "image-classification", classes, head=head)
    assert network.has_trained_head
    assert_close(network.model({"pixels": PIXELS}), zoo.original("vit")(PIXELS).logits[:, order])


@pytest.mark.parametrize("classes", [["cat", "fish"], ["1", "2", "3"], ["0", "1"], ["x", "y", "z"], ["cat", "Cat"]])
def test_classes_that_a_head_does_not_have_are_refused(zoo, classes):
    with pytest.raises(InputError, match=r"match no single one of the model's 3 outputs \(bird; cat; dog\).*`new`"):
        zoo.network("bert", TEXT, classes)


def test_labels_that_number_all_the_outputs_are_taken_as_such_and_it_is_said(zoo):
    with pytest.warns(Notice, match="0 = bird; 1 = cat; 2 = dog"):
        assert zoo.network("bert", TEXT, ["0", "1", "2"]).has_trained_head


def test_a_run_that_trains_gets_a_new_head_in_place_of_one_for_other_classes(zoo):
    with pytest.warns(Notice, match="starts from a new one"):
        network = build_network(Model(hf=str(zoo.folder("bert"))), Shape(["x", "y"], 0, None, TEXT), 0, trains=True)
    assert (network.has_trained_head, network.model(network.example()).shape) == (False, (2, 2))


@pytest.mark.parametrize(
    ("name", "task", "settings"),
    [
        ("bert-masked", TEXT, {}),
        ("bert-tagger", TEXT, {}),
        ("gpt2", TEXT, {}),
        ("vit-body", "image-classification", {}),
        ("bert", TEXT, {"head": "new"}),
        ("bert", TEXT, {"pretrained": False}),
    ],
)
def test_a_head_that_was_not_trained_for_the_task_is_known_to_be_random(zoo, name, task, settings):
    assert not zoo.network(name, task, **settings).has_trained_head


def test_imagenet_s_classes_are_found_by_id_name_or_synonym_and_never_guessed():
    names = ["n01440764", "n01443537_goldfish", "English_springer", "Tinca tinca x", "crane", "0"]
    assert by_name(names, imagenet_classes()) == [0, 1, 217, None, None, None]
    whole = [name.partition(" ")[2] for name in imagenet_classes()]
    whole[517] = "crane2"
    assert by_name(whole, imagenet_classes()) == list(range(1000))


@pytest.fixture(scope="module")
def mine():
    import timm

    return scramble(timm.create_model(TINY_VIT["timm"], img_size=8, num_classes=3, **TINY_VIT["args"]))


def load(path, classes=CLASSES, **settings):
    return build_network(Model(**TINY_VIT, weights=str(path), **settings), Shape(classes, 3, [8, 8]), None)


def prefixed(prefix, weights):
    return {prefix + name: value for name, value in weights.items()}


WRAPPINGS = {
    "a.safetensors": lambda weights: weights,
    "plain.pth": lambda weights: weights,
    "parallel.pth": lambda weights: {"model": prefixed("module.", weights), "args": argparse.Namespace(lr=1)},
    "scored.pth": lambda weights: {"state_dict": weights, "best_acc": np.float64(0.9), "epoch": np.int64(3)},
    "compiled.pt": lambda weights: {"epoch": 3, "student": prefixed("_orig_mod.", weights)},
    "lightning.ckpt": lambda weights: {"state_dict": prefixed("model.net.", weights), "optimizer_states": [{}]},
}


@pytest.mark.parametrize("name", WRAPPINGS)
def test_a_checkpoint_is_unwrapped(tmp_path, mine, name):
    (save_file if name.endswith("safetensors") else torch.save)(WRAPPINGS[name](mine.state_dict()), tmp_path / name)
    with pytest.warns(Notice, match="bird = LABEL_0"):
        network = load(tmp_path / name)
    assert network.has_trained_head
    assert_close(network.model({"pixels": PIXELS}), mine(PIXELS))


def without(weights, start):
    return {name: value for name, value in weights.items() if not name.startswith(start)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: without(w, "blocks.2.norm1"), r"2 missing \(blocks.2.norm1.bias"),
        (lambda w: without(w, "head.bias"), r"1 missing \(head.bias"),
        (lambda w: w | {"blocks.3.x": torch.ones(1)}, r"1 unknown to the model \(blocks.3.x"),
        (lambda w: w | {"pos_embed": torch.ones(1, 9, 16)}, r"1 of another shape \(pos_embed"),
        (lambda w: {"teacher": w, "student": w}, r"several sets of weights \(teacher, student"),
        (lambda w: {"model": torch.nn.Linear(1, 1)}, "holds torch.nn.modules.linear.Linear.*runs no pickled code"),
        (lambda w: w | {"head.weight": torch.ones(5, 16), "head.bias": torch.ones(5)}, "the model's 5 outputs"),
        (lambda w: w | {"cls_token": w["cls_token"] * torch.nan}, "not finite"),
        (lambda w: [1, 2], "holds no weights"),
    ],
)
@pytest.mark.filterwarnings("ignore::lamina.errors.Notice")
def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, mine, change, message):
    torch.save(change(dict(mine.state_dict())), tmp_path / "a.pth")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "a.pth")


@pytest.mark.parametrize("name", ["a.pth", "a.safetensors"])
def test_half_a_checkpoint_is_refused(tmp_path, mine, name):
    (save_file if name.endswith("safetensors") else torch.save)(mine.state_dict(), path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="not a readable checkpoint"):
        load(path)


def test_a_checkpoint_without_a_head_gives_the_body_and_no_trained_head(tmp_path, mine):
    torch.save(without(mine.state_dict(), "head"), tmp_path / "a.pth")
    network = load(tmp_path / "a.pth")
    assert not network.has_trained_head
    assert_close(network.model.network.forward_features(PIXELS), mine.forward_features(PIXELS))


@pytest.mark.parametrize("as_published", [False, True])
@pytest.mark.parametrize(
    ("body", "name", "task"),
    [
        ("vit-body", "vit", "image-classification"),
        ("bert-masked", "bert", TEXT),
        ("gpt2", "gpt2", "language-modelling"),
        ("detr", "detr", "detection"),
    ],
)
@pytest.mark.filterwarnings("ignore::lamina.errors.Notice")
def test_a_transformers_checkpoint_loads_under_its_saved_names_and_its_present_ones(
    zoo, tmp_path, body, name, task, as_published
):
    tuned = scramble(zoo.original(name))
    tuned.save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors") if as_published else tuned.state_dict()
    torch.save({"state_dict": prefixed("model.", weights)}, tmp_path / "a.ckpt")
    network = zoo.network(body, task, weights=str(tmp_path / "a.ckpt"))
    assert network.has_trained_head
    assert_close(network.model.network.state_dict(), tuned.state_dict())


def test_a_transformers_checkpoint_is_loaded_strictly_but_for_another_task_s_head(zoo, tmp_path):
    weights = zoo.original("bert-masked").state_dict()
    torch.save(weights, path := tmp_path / "a.pth")
    assert not zoo.network("bert", TEXT, weights=str(path)).has_trained_head
    with pytest.raises(InputError, match=r"16 unknown to the model \(bert.encoder.layer.2"):
        zoo.network("bert", TEXT, weights=str(path), args={"num_hidden_layers": 2})


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"num_hidden_layers": 4}, "do not fill the model: 16 missing"),
        ({"hiden_size": 4}, "did you mean 'hidden_size'"),
        ({"hidden_size": "wide"}, "hidden_size"),
    ],
)
def test_args_that_published_weights_cannot_fill_are_refused(zoo, args, message):
    with pytest.raises(InputError, match=message):
        zoo.network("bert", TEXT, args=args)


def test_names_that_a_checkpoint_inherits_from_the_published_head_are_told(zoo, tmp_path):
    torch.save(zoo.original("bert").state_dict(), path := tmp_path / "a.pth")
    with pytest.warns(Notice, match="published head's .dog = output 2; cat = output 1"):
        zoo.network("bert", TEXT, ["dog", "cat"], weights=str(path))


def test_a_match_by_synonym_alone_is_shown(zoo):
    folder = zoo.folder("bert", ("mouse, computer mouse", "hamster", "bee"))
    with pytest.warns(Notice, match=r"\(mouse = mouse, computer mouse\)"):
        build_network(Model(hf=str(folder)), Shape(["hamster", "mouse"], 0, None, TEXT), 0)
