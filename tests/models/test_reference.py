"""Published models on real data, against figures that were computed without lamina."""

import io
import json

import numpy as np
import polars as pl
import pytest
import torch

from lamina.models.build import build_network
from lamina.models.network import Origin, Shape
from lamina.study.schema.model import Model
from tests.lab import SHARED, needs_shared

pytestmark = [pytest.mark.slow, needs_shared]

DATA = SHARED / "data"


def curve(table, metric):
    return table.filter(pl.col("metric") == metric).sort("layer")["value"].to_list()


def run(lab, data, model, **run):
    study = lab.write({"datasets": {"data": data}, "models": {"model": model}, "run": run}, base={})
    lab.run(study)
    return lab.table(study, "layers")


@pytest.mark.parametrize("name", ["gpt2-wikitext2", "bert-sst2", "vit-imagenet"])
def test_a_study_gives_the_reference_figures(lab, name):
    study = SHARED / "studies" / f"{name}.yaml"
    lab.run(study)
    layers = lab.table(study, "layers")
    reference = json.loads((SHARED / "reference" / f"{name}.json").read_text())
    for metric in reference.keys() - {"model", "method"}:
        tolerance = {"abs": 0.011} if metric in ("accuracy", "saturated_at") else {"rel": 0.002, "abs": 0.001}
        assert curve(layers, metric) == pytest.approx(reference[metric], **tolerance), metric
    assert ("accuracy" in reference) == bool(curve(layers, "accuracy")) != bool(curve(layers, "probe"))


def test_smollm2_s_last_layer_has_the_loss_that_transformers_gives(lab):
    import transformers

    name, text = "HuggingFaceTB/SmolLM2-135M", DATA / "wikitext-2" / "wiki.test.raw"
    data = {"task": "language-modelling", "files": {"test": str(text)}, "max_length": 24, "limit": {"test": 1}}
    losses = curve(run(lab, data, {"hf": name}), "loss")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(text.read_text()[:1000], add_special_tokens=False, return_tensors="pt").input_ids[:, :24]
    with torch.no_grad():
        own = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")(tokens, labels=tokens).loss
    assert (len(losses), losses[-1]) == (30, pytest.approx(float(own), abs=1e-3))


def test_a_long_text_read_in_pieces_has_the_tokens_of_the_whole():
    from lamina.models.hf import load_tokenizer
    from lamina.models.network import Blueprint

    settings, text = Model(hf="openai-community/gpt2"), (DATA / "wikitext-2" / "wiki.test.raw").read_text()[:450_000]
    tokenizer = load_tokenizer(Blueprint(settings, Shape([], 0, None), Origin(commit="main")), 1024, 50257)
    assert tokenizer.stream(text).tolist() == tokenizer.library(text, add_special_tokens=False)["input_ids"]


def test_a_timm_resnet_gets_its_published_preprocessing_and_classes():
    import timm
    from PIL import Image

    name, shape = "resnet18.a1_in1k", Shape(["tabby", "n02504458", "zebra"], 3, None)
    network = build_network(Model(timm=name), shape, None, Origin(commit="main"))
    own = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(own))
    images = [Image.open(path).convert("RGB") for path in sorted((DATA / "coco-val-50" / "val2017").iterdir())[:4]]
    with torch.no_grad():
        ours = network.model(network.preprocess([np.asarray(image) for image in images]))
        theirs = own(torch.stack([transform(image) for image in images]))
    torch.testing.assert_close(ours[:, :3], theirs[:, [281, 386, 340]], atol=1e-4, rtol=1e-4)


def test_a_published_timm_model_has_timm_s_own_loss(lab):
    import timm
    from PIL import Image

    name, file = "resnet18", DATA / "imagenet-val-500" / "validation.parquet"
    losses = curve(run(lab, {"files": {"test": str(file)}, "limit": {"test": 8}}, {"timm": name}), "loss")
    own, rows = timm.create_model(name, pretrained=True).eval(), pl.read_parquet(file).head(8)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(own))
    pixels = torch.stack([transform(Image.open(io.BytesIO(cell["bytes"])).convert("RGB")) for cell in rows["image"]])
    with torch.no_grad():
        expected = torch.nn.functional.cross_entropy(own(pixels), torch.tensor(rows["label"].to_list()))
    assert losses[-1] == pytest.approx(float(expected), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "layers", "scored"), [("facebook/dinov2-small", 12, 0), ("microsoft/resnet-50", 16, 1)]
)
def test_a_published_vision_model_gets_an_accuracy_only_where_its_head_fits(lab, name, layers, scored):
    data = {"files": {"test": str(DATA / "imagenet-val-500" / "validation.parquet")}, "limit": {"test": 10}}
    table = run(lab, data, {"hf": name})
    assert len(curve(table, "probe")) == len(curve(table, "cka_to_last")) == layers
    assert [value >= 0.7 for value in curve(table, "accuracy")] == [True] * scored


def test_a_fine_tuned_classifier_keeps_its_accuracy(lab):
    data = {"task": "text-classification", "files": {"test": str(DATA / "glue/SST-2/dev.tsv")}, "limit": {"test": 40}}
    accuracy = curve(run(lab, data, {"hf": "distilbert/distilbert-base-uncased-finetuned-sst-2-english"}), "accuracy")
    assert accuracy[-1] >= 0.85


def test_detr_finds_objects_at_every_decoder_layer(lab):
    boxes = DATA / "coco-val-50" / "annotations" / "instances_val2017.json"
    data = {
        "task": "detection",
        "files": {"test": [str(boxes), str(DATA / "coco-val-50/val2017")]},
        "limit": {"test": 2},
    }
    ap50 = curve(run(lab, data, {"hf": "facebook/detr-resnet-50", "preprocess": {"size": 480}}), "ap50")
    assert len(ap50) == 6
    assert min(ap50) > 0.2
