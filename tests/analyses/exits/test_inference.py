"""Batched exits and decoding, on tiny models of the real classes."""

import math
import sys

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from lamina.analyses.exits.inference import run_with_exits
from lamina.analyses.exits.rules import Policy
from lamina.analyses.exits.settings import EXIT_RULES
from lamina.analyses.generation.decoding import sample, speculate
from lamina.analyses.generation.text_quality import perplexity
from lamina.models.readout import Readout
from lamina.tasks.classification import score_logits
from lamina.tasks.scoring import stack_layers

TEXT, LANGUAGE = "text-classification", "language-modelling"
PROMPTS = torch.tensor([[4, 6, 9, 11, 5], [5, 7, 10, 12, 14], [17, 15, 8, 9, 20]])


@pytest.mark.parametrize("per_layer", [False, True])
@pytest.mark.parametrize("name", ["vit", "bert", "distilbert", "gpt2-classifier", "llama-classifier"])
@torch.no_grad()
def test_batched_exits_equal_single_ones_and_rows_that_left_reach_no_later_block(zoo, texts, separate, name, per_layer):
    network = zoo.network(name, "image-classification" if name == "vit" else TEXT)
    model = separate(network.model) if per_layer else network.model
    images = list(np.random.default_rng(0).integers(0, 256, (24, 8, 8, 3), dtype=np.uint8))
    prepare, items = (network.preprocess, images) if name == "vit" else (network.tokenizer, texts)
    logits = torch.stack([model.readout(state) for state in model.states(model.embed(prepare(items)))])
    scores = stack_layers([score_logits(layer, torch.zeros(24, dtype=torch.long)) for layer in logits])
    seen = []
    for block in model.blocks:
        block.register_forward_hook(lambda _, given, __: seen.append(len(given[0])))
    for rule in EXIT_RULES.entries:
        threshold = 2 if rule == "patience" else float(np.sort(scores[rule][0])[11:13].mean(dtype=np.float64))
        policy = Policy(rule, threshold)
        seen.clear()
        exited = run_with_exits(Readout(model), prepare(items), policy)
        layers = policy.exit_layers(scores)
        assert exited.layers.tolist() == layers.tolist()
        assert seen == [int((layers >= layer).sum()) for layer in range(1, layers.max() + 1)]
        assert rule == "patience" or seen[1] == 12
        assert_close(exited.logits, logits[layers - 1, np.arange(24)], atol=1e-4, rtol=1e-4)
        for row in range(0, 24, 5):
            alone = run_with_exits(Readout(model), prepare(items[row : row + 1]), policy)
            assert alone.layers.item() == layers[row]
            assert_close(alone.logits[0], exited.logits[row], atol=1e-4, rtol=1e-4)


class Fetches(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in ("cpu", "item", "tolist", "nonzero", "__int__", "__bool__", "__float__")
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", id="gpu")])
def test_exits_wait_for_the_device_once_a_layer_and_the_full_model_once(zoo, texts, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    network = zoo.network("bert", TEXT)
    inputs, readout = network.tokenizer(texts), Readout(network.model)
    first = readout(1, network.model.block(1, network.model.embed(inputs))).softmax(dim=1).amax(dim=1).detach()
    half_leave = Policy("confidence", float(first.sort().values[11:13].mean()))
    network.model.to(device)
    for policy in (None, half_leave):
        with Fetches() as fetches:
            exited = run_with_exits(readout, {name: value.to(device) for name, value in inputs.items()}, policy)
        # transformers looks for padding whenever it builds a mask: at the start, and after each layer that rows leave.
        masks = 1 + len(set(exited.layers.tolist()) - {3})
        assert fetches.count - masks <= (3 if policy else 1)
        assert (exited.logits.is_cpu, int((exited.layers == 1).sum())) == (True, 12 if policy else 0)


def lively(zoo, name):
    """Larger weights than the zoo's, whose greedy text soon repeats one token."""
    model = zoo.network(name, LANGUAGE).model
    for parameter in (p for block in model.blocks for p in block.parameters() if p.ndim == 2):
        parameter.data *= 3
    return model


@torch.no_grad()
def greedy(model, prompt, length, layer=None):
    """With no cache: the whole text again for each token."""
    tokens = prompt[None]
    for _ in range(length):
        logits = model.readout(model.advance(model.embed({"tokens": tokens}), until=layer))
        tokens = torch.cat([tokens, logits[:, -1:].argmax(dim=-1)], dim=1)
    return tokens[0, len(prompt) :].tolist()


@pytest.mark.parametrize("per_layer", [False, True])
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_self_speculation_gives_the_full_model_s_greedy_text(zoo, separate, name, per_layer):
    model = separate(lively(zoo, name)) if per_layer else lively(zoo, name)
    drafted = accepted = 0
    for prompt in PROMPTS[int(per_layer) :][:1]:
        # Up to the last position that the model has.
        expected = greedy(model, prompt, 29)
        assert model.own_greedy(prompt, 29) == expected
        for layer, draft in ((1, 1), (2, 4), (1, 40), (3, 0)):
            text = speculate(Readout(model), prompt, layer, 29, draft)
            assert text.tokens == expected
            drafted, accepted = drafted + text.drafted, accepted + text.accepted
        stopped = speculate(Readout(model), prompt, 2, 29, 4, stop=expected[6])
        assert stopped.tokens == expected[: expected.index(expected[6]) + 1]
    assert 0 < accepted < drafted


def test_drafts_share_the_cache_so_that_no_block_sees_a_token_twice(zoo):
    model, seen = lively(zoo, "gpt2"), [0, 0, 0]
    last = model.blocks[-1]
    for part in (last.attn.c_proj, last.mlp.c_proj):
        part.weight.data.zero_(), part.bias.data.zero_()
    for place, block in enumerate(model.blocks):
        block.register_forward_hook(lambda _, given, __, at=place: seen.__setitem__(at, seen[at] + given[0].shape[1]))
    # The last block now changes nothing, so every draft of layer 2 is right.
    text = speculate(Readout(model), PROMPTS[0], 2, 21, 4)
    assert (text.drafted, text.accepted) == (16, 16)
    assert seen == [5 + 20] * 3


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_narrow_nucleus_gives_a_layer_s_own_greedy_text(zoo, separate, name):
    model = separate(lively(zoo, name))
    for layer in (1, 2, 3):
        tokens = sample(Readout(model), PROMPTS, layer, 12, 1e-6, torch.Generator())
        assert tokens.tolist() == [greedy(model, prompt, 12, layer) for prompt in PROMPTS]


def test_sampling_draws_from_the_nucleus_in_proportion(zoo):
    model = lively(zoo, "gpt2")
    with torch.no_grad():
        p, order = model.network(PROMPTS[:1]).logits[0, -1].softmax(dim=0).sort(descending=True)
    kept = p * (p.cumsum(dim=0) - p < 0.6)
    drawn = sample(Readout(model), PROMPTS[:1].expand(4000, -1), 3, 1, 0.6, torch.Generator().manual_seed(0))
    shares = drawn[:, 0].bincount(minlength=len(p))[order] / 4000
    assert torch.equal(shares > 0, kept > 0)
    assert_close(shares, kept / kept.sum(), atol=0.03, rtol=0)


def test_perplexity_is_the_library_s_loss_on_the_continuation(zoo):
    model = zoo.network("gpt2", LANGUAGE).model
    labels = PROMPTS.masked_fill(torch.arange(5) < 2, -100)
    expected = math.exp(model.network(PROMPTS, labels=labels).loss.item())
    assert perplexity(Readout(model), 3, PROMPTS[:, :2], PROMPTS[:, 2:]) == pytest.approx(expected, rel=1e-5)


def test_a_perplexity_beyond_float64_is_infinite(zoo):
    model = zoo.network("gpt2", LANGUAGE).model
    with torch.no_grad():
        model.network.transformer.ln_f.weight *= 1e6
    labels = PROMPTS.masked_fill(torch.arange(5) < 2, -100)
    assert model.network(PROMPTS, labels=labels).loss > math.log(sys.float_info.max)
    assert perplexity(Readout(model), 3, PROMPTS[:, :2], PROMPTS[:, 2:]) == math.inf
