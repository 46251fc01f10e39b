"""What a model puts into ids, and what is refused before any job starts."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from lamina.activations.parquet import FeatureCache
from lamina.errors import InputError
from lamina.steps.runner import run_step
from tests.lab import ROOT, TINY_VIT
from tests.zoo import scramble

RESNET = {"timm": "resnet18", "pretrained": False}
SEEDS = {"grid": {"seed": [0, 1]}, "analyses": {"stitching": {"name": "seeds", "vary": "seed"}}}


@pytest.mark.parametrize(
    ("data", "model", "sections", "message"),
    [
        ("images", "bert", {}, "does text-classification, regression, .*, and 'data' is image-classification"),
        ("prose", "bert", {}, "token-classification, and 'data' is language-modelling; choose another model"),
        ("images", RESNET, {"run": {"train": {"objective": "aligned"}}}, "run.train.objective: 'aligned' needs one"),
        ("images", RESNET, {"analyses": {"similarity": {"measures": ["cosine"]}}}, "cosine needs equal widths"),
        ("images", RESNET, {"run": {"cache": {"pooling": "first"}}}, "choose from: readout, mean"),
        ("texts", "bert", {"run": {"train": {"augment": "flip"}}}, "run.train.augment: applies to image-class"),
        ("boxes", "detr", {"run": {"train": {"augment": "flip"}}}, "image-text, and 'data' is detection"),
        ("texts", "bert", {"run": {"cache": {"skip_first": 1}}}, "applies to language modelling"),
        ("prose", "gpt2", {"run": {"cache": {"pooling": "mean"}}}, "each token is a sample"),
        ("prose", "gpt2", {"analyses": {"selection": {}}}, "needs a class for each row"),
        ("texts", "bert", {"analyses": {"selection": {"split": "validation"}}}, "has no validation split"),
        ("texts", {"hf": "bert", "preprocess": {"size": 8}}, {}, "models.model.preprocess: is about images"),
        ("scores", "bert", {"run": {"train": {}}, **SEEDS}, "no penalty for regression"),
        ("images", TINY_VIT, SEEDS, "needs a trained head"),
        ("images", {"timm": "convnxt_tiny"}, {}, "did you mean 'convnext_tiny'"),
        ("images", {"timm": "resnet18.a1_in2k"}, {}, "did you mean 'resnet18.a1_in1k'"),
        ("images", {"family": "mlpp"}, {}, "did you mean 'mlp'"),
        ("images", {"family": "vit"}, {}, "needs `hf`"),
        ("images", {"hf": "./absent"}, {}, "no file matches './absent'"),
        ("images", {"hf": "./scenes"}, {}, "has no readable config.json"),
        ("images", TINY_VIT | {"weights": "e*.pth"}, {}, "models.model.weights: no file matches"),
    ],
)
def test_what_does_not_apply_is_refused_when_the_study_is_planned(lab, study, data, model, sections, message):
    with pytest.raises(InputError, match=rf"study.yaml(, line \d+)?: .*{message}"):
        lab.freeze(study(data, model, **sections))


def test_an_unknown_family_is_refused_by_name_and_without_torch(lab, study):
    (lab.folder / "sam").mkdir()
    (lab.folder / "sam" / "config.json").write_text(json.dumps({"model_type": "sam"}))
    script = (
        "import sys, pathlib\nfrom lamina.study import load, plan\nfrom lamina.study.plan.build import *\n"
        "try: make_plan([load.load_study(pathlib.Path(sys.argv[1]))], Results(pathlib.Path('results')))\n"
        "except ValueError as error: print(error, {'torch', 'timm', 'transformers'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, study("texts", {"hf": "./sam"})]
    said = subprocess.run(command, cwd=lab.folder, env=lab.environment(), capture_output=True, text=True).stdout
    assert "the model type 'sam' is not supported" in said
    assert said.endswith("set()\n")


def test_a_folder_goes_into_ids_by_its_content(lab, zoo, study):
    def cache_id(name):
        return lab.steps(study("texts", {"hf": f"./{name}"}), "cache")[0].id

    for name in ("here", "there"):
        shutil.copytree(zoo.folder("bert"), lab.folder / name)
    assert cache_id("here") == cache_id("there")
    frozen = lab.freeze(study("texts", {"hf": "./there"}))
    scramble(zoo.original("bert")).save_pretrained(lab.folder / "there")
    assert cache_id("here") != cache_id("there")
    assert [run_step(frozen, key) for key in frozen.todo[:2]] == [0, 2]


def test_a_hub_model_goes_into_ids_by_its_commit(lab, study, monkeypatch):
    def cache_id(name, commit):
        shutil.rmtree(lab.results.root, ignore_errors=True)
        monkeypatch.setattr("lamina.study.hub._ask_commit", lambda *_: commit * 40)
        return lab.steps(study("images", {"timm": name}), "cache")[0].id

    assert cache_id("resnet18", "a") == cache_id("resnet18.a1_in1k", "a") != cache_id("resnet18", "b")


def test_a_setting_with_no_effect_on_a_family_makes_no_second_run(lab, study):
    grid = {"cache.norm": [True, False]}
    assert [len(lab.steps(study("texts", name, grid=grid), "cache")) for name in ("bert", "gpt2-classifier")] == [1, 2]


def test_a_glob_of_checkpoints_is_an_axis_in_natural_order(lab, zoo, study):
    bert = zoo.original("bert")
    for epoch in (1, 2, 10):
        torch.save(scramble(bert).state_dict(), lab.folder / f"epoch-{epoch}.pth")
    path = study("texts", {"hf": "bert", "weights": "epoch-*.pth"})
    lab.run(path)
    assert lab.table(path, "runs")["weights"].to_list() == ["epoch-1.pth", "epoch-2.pth", "epoch-10.pth"]
    assert lab.table(path, "layers").filter(metric="loss", layer=3)["value"].n_unique() == 3
    (lab.folder / "epoch-1.pth").rename(lab.folder / "epoch-11.pth")
    torch.save(scramble(bert).state_dict(), lab.folder / "epoch-2.pth")
    assert [step.kind for step in lab.run(path)] == ["cache", "cache", "analyse", "tables"]


def manual_s_family():
    text = (ROOT / "docs" / "models.md").read_text()
    return text.partition("## Your own family")[2].partition("```python\n")[2].partition("```")[0]


def test_the_manual_s_own_family_trains_and_is_checked(lab, study, curves):
    (lab.folder / "mine.py").write_text(manual_s_family())
    sections = {"plugins": {"mine": "mine.py:build"}, "run": {"train": {"objective": "aligned", "steps": 3}}}
    assert len(curves(study("images", {"family": "mine", "args": {"depth": 2}}, **sections))["accuracy"]) == 2
    (lab.folder / "mine.py").write_text(
        manual_s_family().replace("head(self.feature(state))", "head(-self.feature(state))")
    )
    with pytest.raises(InputError, match="block by block, it does not give its own output"):
        lab.run(study("images", {"family": "mine"}, **sections))


def test_a_block_that_works_in_place_leaves_earlier_layers_as_they_were(lab, study):
    careless = (
        "from lamina.models.families import mlp\n"
        "def build(blueprint):\n"
        "    network = mlp.build(blueprint)\n"
        "    for block in network.model.blocks:\n"
        "        block.forward = lambda hidden: hidden.add_(1)\n"
        "    return network\n"
    )
    (lab.folder / "mine.py").write_text(careless)
    path = study("images", {"family": "mine", "args": {"depth": 2, "width": 4}}, plugins={"mine": "mine.py:build"})
    lab.run(path)
    cache = FeatureCache(lab.folders(path, "cache")[0])
    np.testing.assert_allclose(cache.read(2) - cache.read(0), 2, atol=1e-5)
