"""Expected values come from the library's own model, loaded in the same precision or run in float32."""

import copy
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

import lamina
from lamina.activations.parquet import FeatureCache
from lamina.analyses.stitching.stitchers import trainable_copy
from lamina.errors import InputError, Notice
from lamina.export.card import Card
from lamina.export.folder import write_model
from lamina.export.format import Export, read_export
from lamina.export.run import export_run
from lamina.models import precision
from lamina.models.build import build_network
from lamina.models.general.text import Text
from lamina.models.network import Shape
from lamina.study.load import load_study
from lamina.study.plan.runs import plan_runs
from lamina.study.schema.model import Model
from lamina.study.sources import Sources
from tests import architectures
from tests.architectures import IMAGES, LANGUAGE, TEXT, Case
from tests.lab import TINY_VIT
from tests.zoo import CLASSES


def built(folder, task, **settings):
    return build_network(Model(hf=str(folder), **settings), Shape(CLASSES * (task != LANGUAGE), 3, [8, 8], task), 0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(("name", "task"), [("llama", LANGUAGE), ("mamba", LANGUAGE), ("t5", TEXT)])
@torch.no_grad()
def test_weights_and_layers_are_those_of_transformers_in_that_precision(tmp_path, name, task, dtype):
    """Mamba sums its blocks in float32, and in float16 T5 keeps some weights in float32."""
    original = architectures.original(case := Case(name, task))
    architectures.settings_of(case, original, tmp_path)
    own = type(original).from_pretrained(tmp_path, dtype=dtype)
    own = own.encoder if name == "t5" else own.base_model
    network = built(tmp_path, task, dtype=dtype)
    model, row = network.model, {key: value[-1:] for key, value in network.example().items()}
    ours = dict((model.body.encoder if name == "t5" else model.body).named_parameters())
    torch.testing.assert_close(ours, dict(own.named_parameters()), rtol=0, atol=0)
    assert (torch.float32 in {weight.dtype for weight in ours.values()}) == ((name, dtype) == ("t5", "float16"))
    expected = own(row["tokens"], output_hidden_states=True).hidden_states[1 if name == "mamba" else 2]
    state = model.advance(model.embed(row), until=2)
    torch.testing.assert_close(state.hidden, expected.float(), rtol=0, atol=0)
    assert model.readout(state).dtype == torch.float32


@torch.no_grad()
def test_checks_see_the_weights_as_float32_would(zoo, monkeypatch):
    monkeypatch.setattr(precision, "_AT_ONCE", 40)
    network = zoo.network("bert", TEXT, dtype="bfloat16")
    model, row = network.model, {key: value[-1:] for key, value in network.example().items()}
    expected = copy.deepcopy(model.network).float()(row["tokens"], token_type_ids=row["segments"]).logits
    with precision.exactly(model):
        torch.testing.assert_close(model(row), expected)
    assert not torch.allclose(model(row), expected, rtol=1e-4)


def test_a_fault_as_small_as_the_rounding_is_still_refused(zoo, monkeypatch):
    right = Text.readout
    monkeypatch.setattr(Text, "readout", lambda model, state: 1.008 * right(model, state))
    with pytest.raises(InputError, match="does not give its own output"):
        zoo.network("bert", TEXT, dtype="bfloat16")


def test_an_overflow_is_refused_with_its_cure(zoo, tmp_path):
    original = zoo.original("llama")
    original.model.embed_tokens.weight.data.fill_(6e4)
    original.model.layers[0].mlp.down_proj.weight.data.mul_(1e4).clamp_(-6e4, 6e4)
    original.model.layers[0].mlp.up_proj.weight.data.mul_(1e3)
    original.save_pretrained(shutil.copytree(zoo.folder("llama"), tmp_path / "large"))
    built(tmp_path / "large", LANGUAGE, dtype="bfloat16")
    with pytest.raises(InputError, match="overflows in float16; set its `dtype` to bfloat16"):
        built(tmp_path / "large", LANGUAGE, dtype="float16")


def test_a_precision_that_changes_the_predictions_gets_a_notice(zoo, tmp_path, recwarn):
    """As in the small Pythia models, all logits share an offset that leaves bfloat16 no digits for them."""
    original = zoo.original("bert")
    original.classifier.bias.data.fill_(1024)
    original.classifier.weight.data.mul_(5)
    original.save_pretrained(shutil.copytree(zoo.folder("bert"), tmp_path / "offset"))
    built(zoo.folder("bert"), TEXT, dtype="bfloat16")
    assert not [one for one in recwarn if one.category is Notice]
    with pytest.warns(Notice, match="rounding to bfloat16 moves"):
        built(tmp_path / "offset", TEXT, dtype="bfloat16")


def test_auto_follows_the_checkpoint_or_the_configuration_or_the_weights(zoo, tmp_path):
    folder = shutil.copytree(zoo.folder("gpt2"), tmp_path / "half")
    assert built(folder, LANGUAGE, dtype="auto").model.dtype == torch.float32
    zoo.original("gpt2").half().save_pretrained(folder)
    assert built(folder, LANGUAGE).model.dtype == torch.float32
    config = json.loads((folder / "config.json").read_text())
    for stated, expected in (("bfloat16", torch.bfloat16), (None, torch.float16)):
        (folder / "config.json").write_text(json.dumps(config | {"dtype": stated}))
        assert built(folder, LANGUAGE, dtype="auto").model.dtype == expected
    torch.save(zoo.original("gpt2").bfloat16().state_dict(), tmp_path / "own.pt")
    assert built(folder, LANGUAGE, dtype="auto", weights=[str(tmp_path / "own.pt")]).model.dtype == torch.bfloat16


@torch.no_grad()
def test_a_lora_adapter_is_merged_in_half_precision(zoo, tmp_path):
    import peft

    tuned = peft.get_peft_model(zoo.original("llama"), peft.LoraConfig(r=2, init_lora_weights=False))
    tuned.save_pretrained(tmp_path)
    network = zoo.network("llama", LANGUAGE, [], dtype="bfloat16", adapter=str(tmp_path))
    row = {key: value[-1:] for key, value in network.example().items()}
    found = network.model(row)
    to_tuned, to_base = ((found - one(row["tokens"]).logits).norm() for one in (tuned, zoo.original("llama")))
    assert {weight.dtype for weight in network.model.parameters()} == {torch.bfloat16}
    assert to_tuned < 0.1 * to_base


def test_what_would_train_half_weights_is_refused(lab, zoo):
    with pytest.raises(InputError, match=r"dtype.*a run that trains keeps its weights in float32"):
        lab.freeze(lab.write({"models": {"tiny": {"dtype": "bfloat16"}}}))
    auto, unset = lab.write({"models": {"tiny": {"dtype": "auto"}}}), lab.write(name="unset")
    assert lab.steps(auto, "cache") == lab.steps(unset, "cache")
    with pytest.raises(InputError, match="weights in float16 cannot be trained"):
        trainable_copy(zoo.network("vit", IMAGES, dtype="float16").model, 1)
    with pytest.raises(InputError, match="DETR's boxes"):
        zoo.network("detr", "object-detection", dtype="bfloat16")


@pytest.mark.slow
def test_a_study_in_bfloat16_gives_nearly_the_figures_of_float32_and_exports(lab, zoo, tmp_path):
    folder = str(zoo.folder("vit", ("0", "1", "2")))
    study = {
        "datasets": {"bars": {"files": {"train": "train.parquet", "test": "test.parquet"}}},
        "models": {dtype: {"hf": folder, "dtype": dtype} for dtype in ("float32", "bfloat16")},
        "grid": {"model": ["float32", "bfloat16"]},
        "analyses": {
            "skipping": {},
            "lens": {},
            "exits": {},
            "stitching": [{"name": "across", "vary": "model", "fit": "least-squares"}],
        },
    }
    lab.run(path := lab.write(base=study))
    for metric in ("loss", "loss_if_skipped", "lens_loss"):
        rows = lab.table(path, "layers").join(lab.table(path, "runs"), on="run").filter(metric=metric).sort("layer")
        full, half = (rows.filter(model=dtype)["value"].to_list() for dtype in ("float32", "bfloat16"))
        assert full != half == pytest.approx(full, rel=0.05)
    assert lab.table(path, "stitching")["distance"].median() < 0.1
    full, half = (FeatureCache(one).read(2, slice(None)) for one in lab.folders(path, "cache")[:2])
    assert 0 < np.linalg.norm(full - half) < 0.02 * np.linalg.norm(full)
    runs = plan_runs(load_study(path), Sources(lab.results, provisional=False))
    export_run(lab.freeze(path), runs[1], out := tmp_path / "out", 2)
    assert {weight.dtype for weight in load_file(out / "model.safetensors").values()} == {torch.bfloat16}
    plain, image = transformers.pipeline("image-classification", str(out)), Image.new("RGB", (8, 8), "red")
    assert lamina.load(out).predict([image]) == [plain(image)[0]["label"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("gpt2", LANGUAGE),
        ("llama-classifier", TEXT),
        ("bert", "text-similarity"),
        ("bert-tagger", "token-classification"),
        ("wav2vec2", "audio-classification"),
        ("clip", IMAGES),
        ("timm", IMAGES),
    ],
)
@torch.no_grad()
def test_every_kind_of_model_is_cut_and_saved_in_its_own_precision(zoo, tmp_path, name, task):
    source = TINY_VIT if name == "timm" else {"hf": str(zoo.folder(name))}
    settings, classes = Model(**source, dtype="bfloat16"), CLASSES * (task not in (LANGUAGE, "text-similarity"))
    network = replace(build_network(settings, Shape(classes, 3, [8, 8], task), 0), has_trained_head=True)
    model, example = network.model, network.example()
    expected = model.readout(state := model.advance(model.embed(example), until=1))
    assert model.pool(state, "readout").dtype == torch.float32
    model.keep([1], example)
    write_model(Export(network, settings, None, False, None, {}), tmp_path / "out", Card())
    again = read_export(tmp_path / "out").network
    assert again.model.dtype == torch.bfloat16
    assert torch.equal(again.model(example), expected)


@pytest.mark.parametrize("name", ["t5", "mamba", "opt"])
@torch.no_grad()
def test_a_classifier_in_float16_is_read_with_and_without_its_final_norm(tmp_path, name):
    architectures.settings_of(case := Case(name, TEXT), architectures.original(case), tmp_path)
    wide, half = (built(tmp_path, TEXT, dtype=dtype) for dtype in ("float32", "float16"))
    half.model.linears[0].load_state_dict(wide.model.linears[0].state_dict())

    def readings(model):
        state = model.advance(model.embed(wide.example()), until=2)
        with model.without_final_norm():
            bare = model.readout(state)
        return model.readout(state), bare, model.normed(state).hidden.float()

    torch.testing.assert_close(readings(half.model), readings(wide.model), rtol=0.02, atol=0.02)
