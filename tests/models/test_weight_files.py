"""What training frameworks add to checkpoints and folders, and what failed downloads leave of them."""

import collections
import enum
import json
import pathlib
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from lamina.errors import InputError, Notice
from lamina.models.build import build_network
from lamina.models.network import Shape
from lamina.study.schema.model import Model
from tests.lab import TINY_VIT
from tests.zoo import CLASSES, scramble

pytestmark = pytest.mark.filterwarnings("ignore::lamina.errors.Notice")
PIXELS = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
ONES = torch.ones(3)


def vit(seed=0):
    import timm

    torch.manual_seed(seed)
    return scramble(timm.create_model(TINY_VIT["timm"], img_size=8, num_classes=3, **TINY_VIT["args"]))


def under(prefix, weights, skip=()):
    return {prefix + name: value for name, value in weights.items() if not name.startswith(skip)}


def load(tmp_path, content, **settings):
    torch.save(content, path := tmp_path / "a.ckpt")
    return build_network(Model(**TINY_VIT, weights=str(path), **settings), Shape(CLASSES, 3, [8, 8]), None)


class Options(dict):
    pass


class Mode(enum.Enum):
    FAST = 1


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def test_objects_beside_the_weights_are_passed_over_and_never_run(tmp_path):
    options = Options(
        path=tmp_path, mean=np.ones(3), by_mode={Mode.FAST: 1}, lists=collections.defaultdict(list, a=[1])
    )
    options.nested, options["trap"] = collections.deque([1, 2]), Touches(tmp_path / "ran")
    network = load(tmp_path, {"state_dict": vit().state_dict(), "hyper_parameters": options})
    assert_close(network.model({"pixels": PIXELS}), vit()(PIXELS))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "key", "seed", "told"),
    [
        (lambda a, b: under("model.", a) | {"criterion.weight": ONES, "val_acc.tp": ONES}, None, 0, "criterion.weight"),
        (lambda a, b: {"model": a, "model_ema": b}, None, 0, "not its 'model_ema'"),
        (lambda a, b: {"model": a, "model_ema": b}, "model_ema", 1, ""),
        (lambda a, b: {"model": a, "class_means": ONES}, None, 0, "class_means"),
        (lambda a, b: {"state_dict": under("ema.module.", b) | under("net.", a)}, None, 0, "not its 'state_dict.ema'"),
        (lambda a, b: {"state_dict": under("ema.module.", b) | under("net.", a)}, "ema", 1, ""),
        (lambda a, b: a | under("ema.", b), None, 0, "not its 'ema'"),
        (lambda a, b: a | under("ema.", b), "ema", 1, ""),
        (lambda a, b: under("module.", b) | {"n_averaged": torch.tensor(4)}, None, 1, ""),
        (lambda a, b: {"student": under("module.", a), "teacher": b}, "teacher", 1, ""),
        (lambda a, b: {name.replace(".attn.", "._orig_mod.attn."): v for name, v in a.items()}, None, 0, ""),
        (lambda a, b: under("net.backbone.", a, "head") | under("net.", a, ("b", "c", "n", "p")), None, 0, ""),
    ],
)
def test_the_model_is_found_among_what_training_added(tmp_path, content, key, seed, told):
    with pytest.warns(Notice) as notices:
        network = load(tmp_path, content(vit(0).state_dict(), vit(1).state_dict()), weights_key=key)
    assert network.has_trained_head
    assert_close(network.model({"pixels": PIXELS}), vit(seed)(PIXELS))
    assert told in " ".join(str(notice.message) for notice in notices)


@pytest.mark.parametrize("head", ["head.mlp.0.weight", "backbone.head.0.weight", "projector.0.weight"])
def test_a_backbone_is_taken_from_under_its_projection_head(tmp_path, head):
    weights = under("backbone.", vit().state_dict(), "head") | {head: torch.ones(8, 16)}
    with pytest.warns(Notice, match="are not used"):
        network = load(tmp_path, {"teacher": weights, "dino_loss": {"center": ONES}})
    assert not network.has_trained_head
    assert_close(network.model.network.forward_features(PIXELS), vit().forward_features(PIXELS))


@pytest.mark.parametrize(
    ("extra", "skip", "cure"),
    [
        ("normalize.mean", (), {"ignore_weights": ["normalize"]}),
        ("model.reg_token", "head", {"ignore_weights": ["reg_token"]}),
        ("classifier.weight", "head", {"head": "new"}),
        ("fc2.weight", (), {"head": "new"}),
    ],
)
def test_weights_that_may_change_the_output_are_refused_and_the_cure_works(tmp_path, extra, skip, cure):
    weights = under("model.", vit().state_dict(), skip) | {extra: torch.ones(3, 16)}
    with pytest.raises(InputError, match=rf"unknown to the model \({extra.removeprefix('model.')}.*{next(iter(cure))}"):
        load(tmp_path, weights)
    assert_close(load(tmp_path, weights, **cure).model.network.forward_features(PIXELS), vit().forward_features(PIXELS))


def test_own_weights_with_one_logit_give_it_to_the_second_class(tmp_path):
    weights = vit().state_dict() | {f"head.{name}": value[:1] for name, value in vit().head.state_dict().items()}
    torch.save(weights, path := tmp_path / "a.pth")
    with pytest.warns(Notice, match="in order"):
        network = build_network(Model(**TINY_VIT, weights=str(path)), Shape(["cat", "dog"], 3, [8, 8]), None)
    assert_close(network.model({"pixels": PIXELS}).softmax(1)[:, 1], vit()(PIXELS)[:, 0].sigmoid())


def test_a_copy_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(InputError, match="did you mean 'model_ema'"):
        load(tmp_path, {"model": vit().state_dict(), "model_ema": vit().state_dict()}, weights_key="modelema")


@pytest.fixture
def folder(zoo, tmp_path):
    return shutil.copytree(zoo.folder("bert"), tmp_path / "model")


def from_folder(folder, **settings):
    return build_network(Model(hf=str(folder), **settings), Shape(CLASSES, 0, None, "text-classification"), 0)


def shard(folder, weights):
    (folder / "model.safetensors").unlink()
    homes = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(weights)}
    for file in set(homes.values()):
        save_file({name: value for name, value in weights.items() if homes[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))


def test_shards_of_a_compiled_model_with_old_buffers_load(zoo, folder):
    weights = zoo.original("bert").state_dict() | {"bert.embeddings.position_ids": torch.arange(34)[None]}
    shard(folder, under("module._orig_mod.", weights))
    network = from_folder(folder)
    assert network.has_trained_head
    assert_close(network.model.network.state_dict(), zoo.original("bert").state_dict())


def rewrite(folder, **extra):
    weights = {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}
    save_file(weights | extra, folder / "model.safetensors")


def configure(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def lose_a_shard(folder):
    shard(folder, {"a": ONES, "b": ONES})
    (folder / "model-1.safetensors").unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda f: (f / "model.safetensors").write_text("<!DOCTYPE html><html>"), "is a web page"),
        (lambda f: (f / "model.safetensors").write_text(""), "is empty"),
        (lambda f: (f / "model.safetensors").write_bytes((f / "model.safetensors").read_bytes()[:-9]), "save it again"),
        (lambda f: (f / "model.safetensors").unlink(), "has no weights"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin").write_text("Not Found"), "not a readable"),
        (lose_a_shard, "lacks model-1.safetensors"),
        (lambda f: (f / "tokenizer.json").write_text('{"version'), "tokenizer.json is not readable JSON"),
        (lambda f: (f / "tokenizer.json").write_text("{}"), "cannot load the tokenizer"),
        (lambda f: configure(f, hidden_size="wide"), "cannot load the configuration"),
        (lambda f: configure(f, num_hidden_layers=2), r"no place for: 16 unknown"),
        (lambda f: configure(f, architectures=["BertModel"]), "holds a head"),
        (lambda f: rewrite(f, **{"pre_classifier.weight": torch.ones(16, 16)}), r"unknown to the model \(pre_class"),
        (lambda f: torch.save({"classifier.bias": ONES}, f / "pytorch_model.bin"), "hold different weights"),
    ],
)
def test_a_folder_that_is_damaged_or_ambiguous_is_refused(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        from_folder(folder)


def test_other_files_of_weights_are_named_unless_they_are_the_same_or_a_trainer_s(zoo, folder):
    torch.save(zoo.original("bert").state_dict(), folder / "pytorch_model.bin")
    for name in ("optimizer.pt", "training_args.bin", "crf.pt"):
        torch.save({}, folder / name)
    with pytest.warns(Notice, match=r"not the crf\.pt beside it"):
        assert from_folder(folder).has_trained_head


def test_args_may_ask_for_fewer_blocks_than_a_folder_holds(folder):
    with pytest.warns(Notice, match="not used: bert.encoder"):
        assert from_folder(folder, args={"num_hidden_layers": 2}).model.depth == 2
