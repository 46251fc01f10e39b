"""Keeping some blocks leaves a network that its library builds again from the configuration."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from lamina.errors import InputError
from lamina.models.layered import LayeredModel
from tests.zoo import scramble

SIZES = {"hidden_size": 16, "num_hidden_layers": 5, "num_attention_heads": 2, "intermediate_size": 16, "vocab_size": 20}
SIZES |= {"pad_token_id": 0, "num_key_value_heads": 2}
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8}
SLIDING = ["sliding_attention", "full_attention", "full_attention", "sliding_attention", "full_attention"]
CASES = {
    "gpt2": ("GPT2LMHeadModel", {"scale_attn_by_inverse_layer_idx": True}),
    "gpt_neo": ("GPTNeoForCausalLM", {"attention_types": [[["local", "global"], 2], [["local"], 1]], "window_size": 2}),
    "gemma3": ("Gemma3ForCausalLM", {"layer_types": SLIDING, "sliding_window": 2, "head_dim": 8}),
    "qwen3_moe": ("Qwen3MoeForCausalLM", EXPERTS | {"decoder_sparse_step": 2, "mlp_only_layers": [1]}),
    "glm4_moe": ("Glm4MoeForCausalLM", EXPERTS | {"n_routed_experts": 2, "first_k_dense_replace": 3, "head_dim": 8}),
    "t5": ("T5EncoderModel", {"d_ff": 16, "d_kv": 8}),
    "modernbert": ("ModernBertForMaskedLM", {"local_attention": 2}),
}
TOKENS = torch.arange(3, 12)[None]


class Bare(LayeredModel):
    """All that `keep` may rely on."""

    embed = feature = own_output = None

    @property
    def blocks(self):
        return list(next(part for part in self.network.modules() if isinstance(part, nn.ModuleList)))


def make(case):
    name, settings = CASES[case]
    kind = getattr(transformers, name)
    sizes = {kind.config_class.attribute_map.get(key, key): value for key, value in SIZES.items()}
    return Bare(scramble(kind(kind.config_class(**sizes, **settings))))


@torch.no_grad()
def silenced(model, layers):
    """The whole network's output, where the other blocks add nothing to their input."""
    model = copy.deepcopy(model)
    for layer, block in enumerate(model.blocks, 1):
        for parameter in block.parameters() if layer not in layers else ():
            if parameter.shape != (32, 2):  # T5's position bias
                parameter.zero_()
    return model.network(TOKENS)[0]


@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
def test_the_blocks_kept_compute_what_they_did_also_when_loaded_again(case, tmp_path):
    model, layers = make(case), [1, 3, 4] if case == "modernbert" else [2, 4, 5]
    expected = silenced(model, layers)
    assert not torch.allclose(expected, model.network(TOKENS)[0], atol=1e-2)
    assert model.why_not_keep(layers) is None
    assert 3 in model.keep(layers).values()
    model.network.save_pretrained(tmp_path)
    again, report = type(model.network).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    for network in (model.network, again):
        assert_close(network(TOKENS)[0], expected, atol=1e-4, rtol=1e-4)
        if network.can_generate():
            cache = network(TOKENS[:, :-1], use_cache=True).past_key_values
            assert_close(network(TOKENS[:, -1:], cache=cache)[0], expected[:, -1:], atol=1e-4, rtol=1e-4)


def test_blocks_that_no_configuration_describes_are_refused_and_nothing_changes():
    model = make("modernbert")
    assert "block 2 would get another `attn_norm` in place 1" in model.why_not_keep([2, 3])
    with pytest.raises(InputError, match="ModernBertForMaskedLM cannot keep only the blocks 2, 3"):
        model.keep([2, 3])
    for layers in ([], [0, 1], [3, 2], [1, 1], [1, 6]):
        with pytest.raises(InputError, match="must rise from 1 to at most 5"):
            model.keep(layers)
    assert model.depth == model.network.config.num_hidden_layers == 5
