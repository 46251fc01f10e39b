"""transformers' DINOv2, with or without registers. Its head reads the class token and the mean of the patches."""

from typing import Any

import torch
from torch import Tensor

from lamina.models.hf import HfImageModel
from lamina.models.layered import Inputs, State


class Dinov2(HfImageModel):
    blocks_at = "encoder.layer"
    head = classifiers = ("classifier",)
    adapter_sites = ("attention.o_proj", "mlp")

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.final_norms = [f"{network.base_model_prefix}.layernorm"]
        self.prefix_tokens = 1 + getattr(network.config, "num_register_tokens", 0)

    def embed(self, inputs: Inputs) -> State:
        return State(self.body.embeddings(inputs["pixels"]))

    def readout(self, state: State) -> Tensor:
        normed = state.holding(self.body.layernorm(state.hidden))
        logits: Tensor = self.network.classifier(torch.cat([self.feature(normed), self.mean(normed)], dim=1))
        return logits


build = Dinov2.build
