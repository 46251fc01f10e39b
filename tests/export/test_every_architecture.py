"""Any architecture, with a gap among its blocks, is saved as a model that its library loads, or is refused by name.

The tests take a sample. `python -m tests.export.test_every_architecture [NAME ...]` takes all, or those named.
"""

import functools
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer

import lamina
from lamina.errors import InputError
from lamina.export.card import Card
from lamina.export.folder import write_model
from lamina.export.format import Export
from lamina.export.library import library_of
from lamina.study.schema.model import Model
from tests import architectures
from tests.architectures import IMAGES, LANGUAGE, TEXT, Case
from tests.export.test_format import plain_model
from tests.zoo import CLASSES

TEXTS = ["the good dog ran under a very bad tree on the mat", "a bird"]
_PLAIN = (None, False, None, {})


@torch.no_grad()
def ship(case, folder, layers):
    library, network = architectures.load(case, folder)
    model, out = network.model, folder / "out"
    if problem := model.why_not_keep(layers):
        raise InputError(problem)
    batch = network.tokenizer(TEXTS[:1]) if network.tokenizer else network.example()
    state = functools.reduce(lambda state, layer: model.block(layer, state), layers, model.embed(batch))
    expected = model.readout(state)
    model.keep(layers, network.example())
    settings = architectures.settings_of(case, library, folder) if case.library == "timm" else Model(hf=str(folder))
    library_of(export := Export(network, settings, *_PLAIN), needed=True)
    write_model(export, out, Card())
    again = plain_model(out, case.task, CLASSES)
    found = again(batch["tokens" if network.tokenizer else "pixels"])
    torch.testing.assert_close(getattr(found, "logits", found), expected, rtol=1e-3, atol=1e-3)
    if case.task == LANGUAGE:
        options = {"do_sample": False, "max_new_tokens": 6, "min_new_tokens": 6, "pad_token_id": 0}
        cached, uncached = (again.generate(batch["tokens"], use_cache=one, **options) for one in (True, False))
        assert cached.tolist() == uncached.tolist()


@pytest.mark.parametrize(
    ("case", "layers"),
    [
        (Case("gemma2", LANGUAGE), [2, 4]),
        (Case("modernbert", TEXT), [1, 4]),
        (Case("eva02_tiny_patch14_224", IMAGES, "timm"), [2, 4]),
    ],
    ids=str,
)
def test_the_library_gives_what_lamina_measured(case, layers, tmp_path):
    ship(case, tmp_path, layers)


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (Case("bart", TEXT), "BartModelWithLinearHead cannot be saved as a folder: transformers has no such class"),
        (Case("test_convnext", IMAGES, "timm"), "ConvNeXt cannot keep only the blocks 1, 3"),
    ],
    ids=["added head", "stages"],
)
def test_what_no_library_could_load_is_refused_by_name(case, problem, tmp_path):
    with pytest.raises(InputError, match=problem):
        ship(case, tmp_path, [1, 3])
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


@pytest.mark.parametrize(("name", "onnx"), [("bart", False), pytest.param("t5", True, marks=pytest.mark.slow)])
@torch.no_grad()
def test_a_head_that_lamina_added_is_exported_for_lamina(name, onnx, tmp_path):
    _, network = architectures.load(Case(name, TEXT), tmp_path)
    model, export = network.model, Export(replace(network, has_trained_head=True), Model(hf=str(tmp_path)), *_PLAIN)
    expected = model.readout(model.advance(model.embed(network.tokenizer(TEXTS)), until=2))
    model.keep([1, 2])
    remarks = write_model(export, tmp_path / "out", Card(), onnx=onnx)
    assert any("only `lamina.load`" in remark for remark in remarks)
    torch.testing.assert_close(torch.tensor(lamina.load(tmp_path / "out").infer(TEXTS).logits), expected)


def test_a_model_that_cannot_draft_still_generates_as_its_library_does(tmp_path):
    ship(Case("mamba", LANGUAGE), tmp_path, [2, 4])
    model, words = lamina.load(tmp_path / "out"), AutoTokenizer.from_pretrained(tmp_path / "out")
    options = {"max_new_tokens": 5, "do_sample": False, "use_cache": False, "eos_token_id": words.eos_token_id}
    tokens = plain_model(tmp_path / "out", LANGUAGE, []).generate(torch.tensor([words.encode("a dog")]), **options)
    assert model.generate("a dog", length=5) == words.decode(
        [one for one in tokens[0, 2:] if one != words.eos_token_id]
    )
    with pytest.raises(InputError, match="not supported for generation"):
        model.generate("a dog", length=5, draft_layer=1)


def outcome(case, layers):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        try:
            ship(case, Path(folder), layers)
        except InputError as error:
            return f"refused: {error}"
        except Exception as error:
            return f"WRONG: {type(error).__name__}: {' '.join(str(error).split()):.300}"
    return "right"


if __name__ == "__main__":
    for case, refused in architectures.outcomes().items():
        if "load" not in refused and case.name in (sys.argv[1:] or [case.name]):
            # Where the first block is special, it must stay.
            for layers in ([2, 4], [1, 3, 4]):
                print(case, layers, found := outcome(case, layers), flush=True)
                if "would get another" not in found:
                    break
