"""What a folder keeps of its base model, what its card says, its ONNX file, and the checks before it appears."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import ModelCard
from numpy.testing import assert_allclose

import lamina
from lamina.analyses.exits.rules import Policy
from lamina.cli.export import export as export_command
from lamina.errors import InputError
from lamina.export import folder as writing
from lamina.export import plan
from lamina.export.card import Card
from lamina.export.format import Export
from lamina.models.build import build_network
from lamina.models.network import Shape
from lamina.study.schema.model import Model
from tests.export.test_format import CASES, IMAGES, LANGUAGE, PICTURES, TEXT, make, write_export
from tests.models.test_folders import TEXTS, edit
from tests.zoo import CLASSES

pytestmark = pytest.mark.filterwarnings("ignore::lamina.errors.Notice")
WITH_SEGMENTS = ["input_ids", "token_type_ids", "attention_mask"]


def published(folder, task, classes=()):
    settings = Model(hf=str(folder))
    return Export(build_network(settings, Shape(list(classes), 3, None, task), 0), settings, 12, False, None, {})


def read(folder, name):
    return json.loads((folder / name).read_text())


@pytest.mark.parametrize("in_the_data", [["0", "1", "2"], ["bad", "good", "so-so"], ["bad", "so-so"]])
@torch.no_grad()
def test_a_published_head_keeps_its_names_and_order_and_its_tokenizer_is_unchanged(zoo, tmp_path, in_the_data):
    names = ("SO-SO", "GOOD", "BAD")
    base = shutil.copytree(zoo.folder("bert", names), tmp_path / "base")
    edit(base / "tokenizer_config.json", model_max_length=30, model_input_names=WITH_SEGMENTS)
    (remark,) = write_export(published(base, TEXT, in_the_data), out := tmp_path / "out")
    assert "measured on texts cut at 12 tokens" in remark
    plain, tokenizer = (
        auto.from_pretrained(out)
        for auto in (transformers.AutoModelForSequenceClassification, transformers.AutoTokenizer)
    )
    assert (tuple(plain.config.id2label.values()), tokenizer.model_max_length) == (names, 30)
    assert read(out, "tokenizer.json") == read(base, "tokenizer.json")
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    assert_allclose(plain(**inputs).logits, expected := zoo.original("bert", names)(**inputs).logits, atol=1e-5)
    found = lamina.load(out).predict(TEXTS)
    assert [name.upper() for name in found] == [names[place] for place in expected.argmax(dim=1)]


@pytest.mark.parametrize(("name", "given"), [("bert", WITH_SEGMENTS[::2]), ("gpt2-classifier", WITH_SEGMENTS)])
@torch.no_grad()
def test_the_tokenizer_gives_the_model_what_it_was_measured_with(zoo, tmp_path, name, given):
    """GPT-2 would add a word's embedding for each segment id."""
    base = shutil.copytree(zoo.folder(name), tmp_path / "base")
    edit(base / "tokenizer_config.json", model_input_names=given)
    export, pair = replace(published(base, TEXT, CLASSES), pairs=True), (["a dog"], ["the cat sat"])
    measured = export.network.model(export.network.tokenizer(*pair))
    remarks = write_export(export, out := tmp_path / "out")
    assert "token_type_ids" in remarks[0]
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(out)
    inputs = transformers.AutoTokenizer.from_pretrained(out)(*pair, return_tensors="pt")
    assert_allclose(plain(**inputs).logits, measured, atol=1e-5)


def test_the_card_does_not_pass_off_other_weights_as_the_base_model_s(zoo, tmp_path):
    export = published(zoo.folder("bert"), TEXT, CLASSES)
    export = replace(export, settings=export.settings.model_copy(update={"weights": ["tuned.pt"]}))
    write_export(replace(export, origin=replace(export.origin, adapter_config="lora")), tmp_path / "out")
    assert "with weights of its own, with a PEFT adapter merged in." in (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize(("asked", "answer", "problem"), [("path.ismount", True, "mount"), ("access", False, "write")])
def test_a_place_that_cannot_take_the_folder_is_refused_beforehand(tmp_path, monkeypatch, asked, answer, problem):
    with monkeypatch.context() as patch:
        patch.setattr(f"os.{asked}", lambda *_: answer)
        with pytest.raises(InputError, match=problem):
            plan.check_unused(tmp_path)


def test_a_language_model_keeps_its_generation_settings_and_chat_template(zoo, tmp_path):
    base = shutil.copytree(zoo.folder("llama"), tmp_path / "base")
    edit(base / "generation_config.json", temperature=0.6, repetition_penalty=1.3, eos_token_id=[3, 5])
    (base / "chat_template.jinja").write_text("{{ messages[0].content }} .")
    write_export(published(base, LANGUAGE), out := tmp_path / "out", 2)
    assert read(out, "generation_config.json") == read(base, "generation_config.json")
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    assert (tokenizer.padding_side, tokenizer.chat_template) == ("left", "{{ messages[0].content }} .")


def test_the_card_says_what_was_done_keeps_the_licence_and_shows_names_as_text(zoo, tmp_path, monkeypatch):
    names = ("<b>bird</b>", "cat|dog", "[x](y)")
    base = shutil.copytree(zoo.folder("bert", names), tmp_path / "base")
    (base / "README.md").write_text("---\nlicense: mit\nlanguage: [en]\nmodel-index: []\n---\nIt scores 99.")
    card = Card(["It keeps layers 1 to 3 of 3."], [{"Layers": "3", "accuracy": "0.5"}], "Measured on 'a|b'.")
    writing.write_model(published(base, TEXT, names), out := tmp_path / "out", card)
    found = ModelCard.load(out / "README.md")
    about = {"library_name": "transformers", "pipeline_tag": "text-classification", "tags": ["lamina"]}
    assert found.data.to_dict() == about | {"license": "mit", "language": ["en"]}
    size = sum(weight.numel() for weight in zoo.original("bert").parameters())
    for words in (*card.done, "| 3 | 0.5 |", f"{size:,} parameters", r"\<b\>bird\</b\>; cat\|dog; \[x\](y)"):
        assert words in found.text
    monkeypatch.chdir(out)
    exec(found.text.split("```python")[1].split("```")[0], variables := {})
    assert variables["model"].config.id2label[1] == "cat|dog"


@pytest.mark.parametrize(
    ("file", "changes", "problem"),
    [
        ("config.json", {"hidden_act": "relu"}, "loaded again by lamina, it does not give what lamina measured"),
        ("config.json", {"num_hidden_layers": 3}, "loaded again by lamina, it fails .*does not fit"),
        ("tokenizer.json", {"normalizer": {"type": "Prepend", "prepend": "a "}}, "its tokenizer gives other tokens"),
    ],
)
def test_a_folder_that_gives_other_results_never_appears(zoo, tmp_path, monkeypatch, file, changes, problem):
    def spoiled(export, folder, write=writing.write_settings):
        write(export, folder)
        edit(folder / file, **changes)

    monkeypatch.setattr(writing, "write_settings", spoiled)
    with pytest.raises(InputError, match=f"LlamaForCausalLM cannot be saved as a folder: .*{problem}"):
        write_export(make(zoo, *CASES["llama"]), tmp_path / "out", 2)
    assert not list(tmp_path.iterdir())


def test_a_model_whose_kv_cache_is_wrong_is_refused(zoo, tmp_path, monkeypatch):
    def forgetful(self, keys, values, *rest, update=transformers.DynamicCache.update, **named):
        return update(self, keys, values * (keys.shape[2] > 1), *rest, **named)

    monkeypatch.setattr(transformers.DynamicCache, "update", forgetful)
    with pytest.raises(InputError, match="generates otherwise with its KV cache than without"):
        write_export(make(zoo, *CASES["llama"]), tmp_path / "out", 2)


def test_onnx_without_its_libraries_is_refused_before_the_study_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "find_spec", lambda name: name if name == "onnx" else None)
    with pytest.raises(InputError, match=r"--onnx needs onnxscript, onnxruntime; .*lamina\[onnx\]"):
        export_command("absent.yaml", tmp_path / "out", depth=1, onnx=True)


@pytest.mark.parametrize("case", ["timm", *(pytest.param(one, marks=pytest.mark.slow) for one in ("bert", "gpt2"))])
@torch.no_grad()
def test_onnx_runtime_gives_the_logits_at_any_batch_size_and_length(zoo, tmp_path, case):
    import onnxruntime

    export = make(zoo, *CASES[case])
    export = replace(export, policy=Policy("patience", 1))
    assert "model.onnx runs all layers, with no early exit." in write_export(export, tmp_path / "out", 2, onnx=True)
    assert b"site-packages" not in (tmp_path / "out" / "model.onnx").read_bytes()
    session, network = onnxruntime.InferenceSession(tmp_path / "out" / "model.onnx"), export.network
    for rows in (1, 5):
        if CASES[case][0] == IMAGES:
            inputs = {"pixel_values": network.preprocess([np.asarray(one) for one in PICTURES[:rows]])["pixels"]}
            expected = network.model.network(inputs["pixel_values"])
        else:
            tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out", padding_side="right")
            inputs = tokenizer(TEXTS[:rows], padding=True, return_tensors="pt")
            expected = network.model.network(**inputs).logits
        (found,) = session.run(["logits"], {name: value.numpy() for name, value in inputs.items()})
        assert_allclose(found, expected, atol=1e-4)
