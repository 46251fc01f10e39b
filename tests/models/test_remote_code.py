"""Models that come with code. Expected values come from that code, run by itself."""

import json
import os
import shutil

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from lamina.errors import InputError, Notice
from lamina.export.format import read_export
from tests.models.test_folders import TEXTS, built, edit, exported, planned, study
from tests.zoo import scramble, tokenizer

LANGUAGE, TRUSTED = "language-modelling", {"hf": "./own", "trust_remote_code": True}
CODE = """
import os
import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutput

os.environ["OWN_CODE_RAN"] = "yes"

class OwnTokenizer(PreTrainedTokenizerFast):
    pass

class OwnConfig(PreTrainedConfig):
    model_type = "own"

    def __init__(self, vocab_size=21, hidden_size=8, num_hidden_layers=3, **others):
        self.vocab_size, self.hidden_size, self.num_hidden_layers = vocab_size, hidden_size, num_hidden_layers
        super().__init__(**others)

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(width), nn.Linear(width, width)
        self.register_buffer("gains", torch.linspace(1, 2, width), persistent=False)

    def forward(self, hidden):
        return hidden + self.gains * self.mix(self.norm(hidden.cumsum(1))).tanh()

class OwnPreTrainedModel(PreTrainedModel):
    config_class, base_model_prefix = OwnConfig, "body"

class OwnModel(OwnPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Block(config.hidden_size) for _ in range(config.num_hidden_layers))
        self.post_init()

    def forward(self, input_ids, attention_mask=None):
        hidden = self.embed_tokens(input_ids)
        for layer in self.layers:
            hidden = layer(hidden)
        return BaseModelOutput(hidden)

class OwnForCausalLM(OwnPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.body, self.out = OwnModel(config), nn.Linear(config.hidden_size, config.vocab_size)
        self.post_init()

    def forward(self, input_ids, attention_mask=None):
        return CausalLMOutput(logits=self.out(self.body(input_ids)[0]))
"""
DOUBLING = """
from transformers import GPT2LMHeadModel

class Doubling(GPT2LMHeadModel):
    def forward(self, *given, **named):
        return (2 * super().forward(*given, **named).logits,)
"""


@pytest.fixture(autouse=True)
def modules(tmp_path, monkeypatch):
    """Where transformers copies the code that it imports."""
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path.parent / "modules"))
    monkeypatch.setenv("OWN_CODE_RAN", "no")


@pytest.fixture
def own(lab, modules):
    tokenizer(causal=True).save_pretrained(folder := lab.folder / "own")
    (folder / "own.py").write_text(CODE)
    code = {"__name__": __name__}
    exec(CODE, code)
    scramble(model := code["OwnForCausalLM"](code["OwnConfig"]())).save_pretrained(folder)
    edit(folder / "config.json", auto_map={"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnForCausalLM"})
    edit(folder / "tokenizer_config.json", tokenizer_class="OwnTokenizer")
    edit(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "own.OwnTokenizer"]})
    os.environ["OWN_CODE_RAN"] = "no"
    return model


def test_no_code_runs_without_the_key_nor_in_planning_and_the_code_is_in_the_id(lab, own):
    with pytest.raises(InputError, match=r"comes with code of its own.*`trust_remote_code: true`"):
        lab.freeze(study(lab, {"hf": "./own"}, task=LANGUAGE))
    with pytest.raises(InputError, match=r"needs code that comes with it.*`trust_remote_code: true`"):
        built(lab, {"hf": "./own", "family": "decoder"}, LANGUAGE)
    before = lab.steps(path := study(lab, TRUSTED, task=LANGUAGE), "cache")
    (lab.folder / "own/own.py").write_text(CODE.replace("tanh", "sin"))
    assert lab.steps(path, "cache")[0].key != before[0].key
    assert os.environ["OWN_CODE_RAN"] == "no"


@torch.no_grad()
def test_a_study_measures_the_model_s_own_code(lab, own):
    network = built(lab, TRUSTED, LANGUAGE)
    lab.run(path := study(lab, TRUSTED, task=LANGUAGE, texts=TEXTS[5:6]))
    tokens = torch.tensor(network.tokenizer.stream(TEXTS[5])).long()[None]
    expected = cross_entropy(own(tokens).logits[0, :-1], tokens[0, 1:]).item()
    assert type(network.tokenizer.library).__name__ == "OwnTokenizer"
    assert lab.table(path, "layers").filter(metric="loss", layer=3)["value"][0] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(InputError, match="`trust_remote_code` cannot be saved"):
        exported(lab, path)


@pytest.mark.filterwarnings("ignore::lamina.errors.Notice")
@torch.no_grad()
def test_its_body_gets_a_head_for_another_task(lab, own):
    network = built(lab, TRUSTED)
    batch = network.tokenizer(TEXTS[:1])
    assert_close(network.model.advance(network.model.embed(batch)).hidden, own.body(batch["tokens"])[0])


@torch.no_grad()
def test_code_in_another_repository_is_pinned_and_reaches_no_other_model(lab, zoo, offline, tmp_path):
    home, folder = tmp_path / "hub/models--me--code", shutil.copytree(zoo.folder("gpt2"), lab.folder / "own")
    for commit, factor in (("a", "2 *"), ("b", "3 *")):
        (snapshot := home / "snapshots" / (40 * commit)).mkdir(parents=True)
        (snapshot / "code.py").write_text(DOUBLING.replace("2 *", factor))
    (home / "refs").mkdir()
    (home / "refs/main").write_text(40 * "a")
    edit(folder / "config.json", auto_map={"AutoModelForCausalLM": "me/code--code.Doubling"})
    run, _ = planned(lab, study(lab, TRUSTED, task=LANGUAGE))
    assert run.subject.spec.reading == {"code_commits": {"me/code": 40 * "a"}}
    (home / "refs/main").write_text(40 * "b")
    trusted = built(lab, TRUSTED, LANGUAGE)
    with pytest.warns(Notice, match="transformers' own 'gpt2' is run in its place"):
        plain = built(lab, {"hf": "./own"}, LANGUAGE)
    batch = plain.tokenizer(TEXTS[:1])
    expected = zoo.original("gpt2")(batch["tokens"]).logits
    assert_close((trusted.model(batch), plain.model(batch)), (2 * expected, expected))


def test_a_saved_folder_cannot_trust_itself(lab, own):
    shape = {"classes": [], "channels": 0, "image_size": None, "task": LANGUAGE}
    record = {"format": 1, "model": TRUSTED | {"hf": "."}, "shape": shape, "outputs": []}
    (lab.folder / "own/lamina.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="needs code that comes with it"):
        read_export(lab.folder / "own")
    assert os.environ["OWN_CODE_RAN"] == "no"
