"""GPT-2 and DistilGPT2."""

from collections.abc import Sequence

import torch
from torch import nn

from lamina.models.decoder import LastToken, NextToken, build_decoder, text_context
from lamina.models.hf import HfModel
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network


class Gpt2(HfModel):
    final_norms = ("transformer.ln_f",)

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return list(self.body.h)

    def embed(self, inputs: Inputs) -> State:
        body, tokens = self.body, inputs["tokens"]
        places = torch.arange(tokens.shape[1], device=tokens.device)
        return State(body.drop(body.wte(tokens) + body.wpe(places)), text_context(inputs))


class Gpt2Predictor(Gpt2, NextToken):
    pass


class Gpt2Classifier(Gpt2, LastToken):
    pass


def build(blueprint: Blueprint) -> Network:
    return build_decoder(blueprint, Gpt2Predictor, Gpt2Classifier)
