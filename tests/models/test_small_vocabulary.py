"""The family that config/studies/last-layer-language.yaml brings as a plug-in."""

import runpy

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel
from torch.testing import assert_close

from lamina.models.build import build_network
from lamina.models.network import Shape
from lamina.registry import loading_plugins
from lamina.study.document import read_document
from lamina.study.schema.model import Model
from tests.lab import ROOT
from tests.zoo import scramble

STUDIES = ROOT / "config/studies"
MERGES = [("Ġ", "c"), ("a", "t"), ("Ġc", "at"), ("t", "h"), ("th", "e")]
TOKENS = [*sorted(ByteLevel.alphabet()), *map("".join, MERGES), "<|endoftext|>"]
"""In GPT-2's order."""


@torch.no_grad()
def test_it_keeps_the_first_merges_and_predicts_as_a_gpt2_of_that_size(tmp_path):
    transformers.GPT2Tokenizer({token: n for n, token in enumerate(TOKENS)}, MERGES).save_pretrained(tmp_path)
    transformers.GPT2Config(architectures=["GPT2LMHeadModel"]).save_pretrained(tmp_path)
    (shipped,) = read_document(STUDIES / "last-layer-language.yaml").values["models"].values()
    args = shipped["args"] | {"vocab_size": 256 + 3}
    settings = Model(hf=str(tmp_path), pretrained=False, args=args).model_copy(update={"family": f"build@{'0' * 16}"})
    with loading_plugins(lambda _, name: runpy.run_path(str(STUDIES / "small_vocabulary.py"))[name]):
        network = build_network(settings, Shape([], 0, None, "language-modelling"), 0, trains=True)

    text, pieces = "the cat é", ["t", "h", "e", "Ġcat", "Ġ", "Ã", "©"]
    tokens = list(map(TOKENS.index, pieces))
    assert network.tokenizer.stream(text).tolist() == tokens
    assert network.tokenizer.library.decode(tokens) == text

    plain = transformers.GPT2LMHeadModel(transformers.GPT2Config(**args)).eval()
    plain.load_state_dict(scramble(network.model.network).state_dict())
    assert_close(network.model(network.tokenizer([text])), plain(torch.tensor([tokens])).logits, atol=1e-4, rtol=1e-4)
