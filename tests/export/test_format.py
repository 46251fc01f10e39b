"""What is in an exported folder, and who can read it."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch.testing import assert_close

import lamina
from lamina.analyses.exits.rules import Policy
from lamina.errors import InputError
from lamina.export.card import Card
from lamina.export.folder import write_model
from lamina.export.format import Export
from lamina.models.build import build_network
from lamina.models.network import Shape
from lamina.study.schema.model import Model
from tests.lab import TINY_VIT
from tests.zoo import CLASSES, scramble

IMAGES, TEXT, LANGUAGE = "image-classification", "text-classification", "language-modelling"
PICTURES = [Image.fromarray(p) for p in np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), dtype=np.uint8)]
CASES = {
    "timm": (IMAGES, TINY_VIT),
    "timm published": (IMAGES, {**TINY_VIT, "pretrained": True, "preprocess": {"size": 8, "crop": 0.8}}),
    "timm distilled": (IMAGES, {**TINY_VIT, "timm": "deit_tiny_distilled_patch16_224"}),
    "mlp": (IMAGES, {"family": "mlp", "args": {"width": 16, "depth": 3}}),
    "vit": (IMAGES, {"hf": "vit"}),
    "vit from scratch": (IMAGES, {"hf": "vit", "pretrained": False, "args": {"intermediate_size": 24}}),
    "dinov2": (IMAGES, {"hf": "dinov2"}),
    "dinov2 registers": (IMAGES, {"hf": "dinov2-registers"}),
    "bert": (TEXT, {"hf": "bert"}),
    "roberta": (TEXT, {"hf": "roberta"}),
    "distilbert": (TEXT, {"hf": "distilbert"}),
    "gpt2 classifier": (TEXT, {"hf": "gpt2-classifier"}),
    "llama classifier": (TEXT, {"hf": "llama-classifier"}),
    "gpt2": (LANGUAGE, {"hf": "gpt2"}),
    "llama": (LANGUAGE, {"hf": "llama"}),
}


def make(zoo, task, settings, policy=None, *, pairs=False, max_length=None):
    settings = Model(**settings | ({"hf": str(zoo.folder(settings["hf"]))} if "hf" in settings else {}))
    shape = Shape(CLASSES if task in (IMAGES, TEXT) else [], 3, [8, 8], task)
    network = build_network(settings, shape, 0, random=not settings.hf, trains=True)
    scramble(network.model.network)
    network.model.eval()
    return Export(replace(network, has_trained_head=True), settings, max_length, pairs, policy, {})


def write_export(export, folder, depth=None, **options):
    if depth:
        export.network.model.keep(range(1, depth + 1))
    return write_model(export, folder, Card(), **options)


@torch.no_grad()
def logits_at(export, items, layer):
    network, model = export.network, export.network.model
    inputs = network.preprocess([np.asarray(i) for i in items]) if network.preprocess else network.tokenizer(items)
    state = model.advance(model.embed(inputs), until=layer)
    return model.readout(state.holding(state.last()) if network.shape.task == LANGUAGE else state)


def plain_model(folder, task, classes):
    """As someone without lamina would load it."""
    if "architecture" in json.loads((folder / "config.json").read_text()):
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        assert model.pretrained_cfg["label_names"] == classes
        return model
    kind = {IMAGES: "ImageClassification", TEXT: "SequenceClassification", LANGUAGE: "CausalLM"}[task]
    model, report = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    assert task == LANGUAGE or list(model.config.id2label.values()) == classes
    return model


@torch.no_grad()
def plain_logits(folder, task, items):
    """With the saved preprocessing."""
    if hasattr(model := plain_model(folder, task, CLASSES), "pretrained_cfg"):
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack([transform(item) for item in items]))
    if task == IMAGES:
        return model(**transformers.AutoImageProcessor.from_pretrained(folder)(items, return_tensors="pt")).logits
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if task == TEXT:
        return model(**tokenizer(items, padding=True, return_tensors="pt")).logits
    return torch.cat([model(**tokenizer(item, return_tensors="pt")).logits[:, -1] for item in items])


@pytest.mark.parametrize("per_layer", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_cut_model_gives_that_layer_s_logits_with_and_without_lamina(zoo, tmp_path, texts, separate, case, per_layer):
    task, settings = CASES[case]
    export, items = make(zoo, task, settings), PICTURES if task == IMAGES else [*texts[:4], "a dog <|endoftext|>"]
    if per_layer:
        separate(export.network.model)
    expected, last = logits_at(export, items, 2), logits_at(export, items, 3)
    assert not torch.allclose(expected, last, atol=1e-2)
    write_export(export, tmp_path / "first", 2)
    folder = (tmp_path / "first").rename(tmp_path / "moved é")
    assert {path.suffix for path in folder.iterdir()} == {".json", ".md", ".safetensors"}
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1
    assert not [path for path in folder.iterdir() if bytes(tmp_path.parent) in path.read_bytes()]
    found = lamina.load(folder).infer(items, batch_size=2)
    assert_close(torch.from_numpy(found.logits), expected, atol=1e-4, rtol=1e-4)
    assert task == LANGUAGE or found.labels == [CLASSES[place] for place in expected.argmax(dim=1)]
    if case != "mlp":
        assert_close(plain_logits(folder, task, items), expected, atol=1e-4, rtol=1e-4)


def test_clip_is_cut_in_its_image_tower_and_keeps_its_prompt(zoo, tmp_path):
    export = make(zoo, IMAGES, {"hf": "clip", "preprocess": {"prompt": "the {} sat"}})
    expected = logits_at(export, PICTURES, 1)
    write_export(export, tmp_path / "out", 1)
    assert_close(torch.from_numpy(lamina.load(tmp_path / "out").infer(PICTURES).logits), expected)
    config = transformers.AutoModel.from_pretrained(tmp_path / "out").config
    assert (config.vision_config.num_hidden_layers, config.text_config.num_hidden_layers) == (1, 3)


def test_a_regressor_predicts_values_from_pairs_cut_to_the_run_s_length(zoo, tmp_path, texts):
    export = make(zoo, "regression", {"hf": "bert", "head": "new"}, pairs=True, max_length=9)
    write_export(export, tmp_path / "out", 2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    options = {
        "truncation": True,
        "max_length": 9,
        "padding": True,
        "return_token_type_ids": True,
        "return_tensors": "pt",
    }
    inputs = tokenizer(texts[:4], texts[4:8], **options)
    assert inputs["input_ids"].shape == (4, 9)
    expected = export.network.model.network(**inputs).logits[:, 0].tolist()
    model = lamina.load(tmp_path / "out")
    assert model.predict(zip(texts[:4], texts[4:8], strict=True)) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ValueError, match="input 0 must be a pair of texts"):
        model.predict(["a dog"])


def test_an_early_exit_model_keeps_each_layer_s_classifier(zoo, tmp_path, texts, separate):
    export = make(zoo, TEXT, {"hf": "bert"}, Policy("patience", 1))
    separate(export.network.model)
    write_export(export, tmp_path / "out")
    found = lamina.load(tmp_path / "out").infer(texts)
    assert set(found.layers) == {1}
    assert_close(torch.from_numpy(found.logits), logits_at(export, texts, 1), atol=1e-4, rtol=1e-4)
    (tmp_path / "out" / "classifiers.safetensors").unlink()
    with pytest.raises(ValueError, match=r"classifiers\.safetensors is missing"):
        lamina.load(tmp_path / "out")


def test_a_language_model_continues_the_end_of_a_text_and_generates_as_the_library_does(zoo, tmp_path):
    export = make(zoo, LANGUAGE, {"hf": "llama"}, max_length=4)
    write_export(export, tmp_path / "out", 3)
    model, tokenizer = lamina.load(tmp_path / "out"), export.network.tokenizer.library
    assert_close(*model.infer(["a dog ran on the very good mat", "the very good mat"]).logits)
    prompt = tokenizer("the cat", return_tensors="pt")["input_ids"]
    tokens = export.network.model.network.generate(prompt, max_new_tokens=9, eos_token_id=tokenizer.eos_token_id)
    expected = tokenizer.decode([token for token in tokens[0, 2:].tolist() if token != tokenizer.eos_token_id])
    assert model.generate("the cat", length=9) == model.generate("the cat", length=9, draft_layer=1) == expected
    assert model.predict("the cat") == expected.split()[:1]
    with pytest.raises(ValueError, match="together at most 34"):
        model.generate("the cat")


def test_images_come_as_paths_or_arrays_and_bad_input_is_refused(zoo, tmp_path):
    write_export(make(zoo, *CASES["timm"]), tmp_path / "out", 3)
    PICTURES[0].save(tmp_path / "one.png")
    before = torch.get_rng_state()
    model = lamina.load(tmp_path / "out")
    assert torch.equal(before, torch.get_rng_state())
    logits = model.infer([PICTURES[0], tmp_path / "one.png", np.asarray(PICTURES[0])]).logits
    assert_close(logits, logits[[0, 0, 0]])
    assert (model.classes, model.predict([])) == (CLASSES, [])
    for inputs, problem in (([np.zeros((8, 8))], "float64 of"), (["absent.png"], "cannot be read as an image")):
        with pytest.raises(ValueError, match=problem):
            model.predict(inputs)


def test_one_array_is_one_image_and_what_is_no_list_is_refused(zoo, tmp_path):
    write_export(make(zoo, *CASES["mlp"]), tmp_path / "out")
    model, pixels = lamina.load(tmp_path / "out"), np.stack(PICTURES)
    for alone in (pixels[0], pixels[0, :, :, 0], torch.from_numpy(pixels[0])):
        assert_close(model.infer(alone).logits, model.infer([alone]).logits)
    assert len(model.predict(pixels)) == len(model.predict(pixels[..., 0])) == 5
    for inputs in (None, 7, np.array(7), {"image": pixels[0]}, pl.DataFrame({"path": ["one.png"]})):
        with pytest.raises(ValueError, match="inputs must be a list of images, not"):
            model.predict(inputs)
    for inputs, problem in ((pixels[0].T, "channels first"), (np.zeros((8, 8, 4), np.uint8), r"of \[8, 8, 4\]")):
        with pytest.raises(ValueError, match=problem):
            model.predict(inputs)


def test_a_folder_in_use_is_left_alone_and_a_later_or_broken_export_is_refused(zoo, tmp_path):
    export, out = make(zoo, *CASES["mlp"]), tmp_path / "out"
    (tmp_path / "notes.txt").write_text("mine")
    for taken in (tmp_path, tmp_path / "notes.txt", tmp_path / "notes.txt" / "below"):
        with pytest.raises(InputError, match=r"name a(nother| new) folder"):
            write_export(export, taken)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    with pytest.raises(ValueError, match="not a whole export"):
        lamina.load(tmp_path)
    out.mkdir()
    write_export(export, out)
    (out / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ValueError, match="not a whole export"):
        lamina.load(out)
    (out / "lamina.json").write_text('{"format": 2}')
    with pytest.raises(ValueError, match="upgrade lamina"):
        lamina.load(out)


def test_an_export_reads_clear_and_deep_pictures_as_its_data_set_did(zoo, tmp_path):
    write_export(replace(make(zoo, IMAGES, TINY_VIT), pixel_range=[0, 1020]), tmp_path / "out")
    grey = np.asarray(PICTURES[0])[..., 0]
    deep, clear = grey.astype(np.uint16) * 4, Image.fromarray(np.stack([0 * grey, 255 - grey], axis=2))
    Image.fromarray(deep).save(tmp_path / "deep.png")
    logits = lamina.load(tmp_path / "out").infer([grey, deep, tmp_path / "deep.png", clear, 255 - grey]).logits
    np.testing.assert_allclose(logits[1:4], logits[[0, 0, 0]], atol=1e-5)
    assert not np.allclose(logits[4], logits[0], atol=1e-5)
