"""transformers' DINOv2, with or without registers. Its head reads the class token and the mean of the patches."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lamina.models.hf import HfModel, configured, load_network, load_preprocess
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network


class Dinov2(HfModel):
    auto_class = "AutoModelForImageClassification"
    head = classifiers = ("classifier",)
    adapter_sites = ("attention.o_proj", "mlp")

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.final_norms = [f"{network.base_model_prefix}.layernorm"]
        self.prefix_tokens = 1 + getattr(network.config, "num_register_tokens", 0)

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return list(self.body.encoder.layer)

    def embed(self, inputs: Inputs) -> State:
        return State(self.body.embeddings(inputs["pixels"]))

    def feature(self, state: State) -> Tensor:
        return state.hidden[:, 0]

    def readout(self, state: State) -> Tensor:
        normed = state.holding(self.body.layernorm(state.hidden))
        logits: Tensor = self.network.classifier(torch.cat([self.feature(normed), self.mean(normed)], dim=1))
        return logits

    def own_output(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.network(inputs["pixels"]).logits
        return logits

    def cut(self, depth: int) -> dict[str, Any]:
        # The configuration also names the last block, as a backbone's output.
        config = self.network.config
        config.stage_names = config.stage_names[: depth + 1]
        config.set_output_features_output_indices(None, None)
        return super().cut(depth)


def build(blueprint: Blueprint) -> Network:
    config = configured(blueprint)
    return load_network(Dinov2, blueprint, config, load_preprocess(blueprint, config))
