"""timm's ViT and DeiT: with a class token or average pooling, distilled, or with registers."""

from typing import Any

from torch import Tensor

from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network
from lamina.models.timm_library import TimmModel, as_network, create, input_size


class TimmViT(TimmModel):
    final_norms = ("norm", "fc_norm")
    adapter_sites = ("attn.proj", "mlp")

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.head = self.classifiers = [name for name in ("head", "head_dist") if hasattr(network, name)]
        self.prefix_tokens = network.num_prefix_tokens

    def embed(self, inputs: Inputs) -> State:
        net = self.network
        return State(net.norm_pre(net.patch_drop(net._pos_embed(net.patch_embed(inputs["pixels"])))))

    def feature(self, state: State) -> Tensor:
        # Attention pooling has weights that were trained on normalised tokens, so the mean stands in for it.
        pooled: Tensor = self.mean(state) if self.network.attn_pool else self.network.pool(state.hidden)
        return pooled

    def readout(self, state: State) -> Tensor:
        net = self.network
        # The norm acts on each token alone, so a head that reads only the leading tokens needs only theirs.
        read = state.hidden[:, : net.num_prefix_tokens] if net.global_pool == "token" else state.hidden
        logits: Tensor = net.forward_head(net.norm(read))
        return logits


def build(blueprint: Blueprint) -> Network:
    size = input_size(blueprint)
    network = create(blueprint, ({"img_size": tuple(size)} if size else {}) | blueprint.args)
    patches = network.patch_embed
    return as_network(TimmViT(network), blueprint, patches.img_size, patches.proj.in_channels)
