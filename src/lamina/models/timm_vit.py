"""timm's ViT and DeiT."""

from typing import Any

from torch import Tensor

from lamina.models.layered import Inputs, LayeredModel, State


class TimmViT(LayeredModel):
    network: Any

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    @property
    def depth(self) -> int:
        return len(self.network.blocks)

    def embed(self, inputs: Inputs) -> State:
        net = self.network
        return State(net.norm_pre(net.patch_drop(net._pos_embed(net.patch_embed(inputs["pixels"])))))

    def block(self, layer: int, state: State) -> State:
        return state.holding(self.network.blocks[layer - 1](state.hidden))

    def feature(self, state: State) -> Tensor:
        if self.network.global_pool == "token":
            return state.hidden[:, 0]
        return state.hidden[:, self.network.num_prefix_tokens :].mean(dim=1)

    def readout(self, state: State) -> Tensor:
        net = self.network
        # The norm acts on each token alone, so a head that reads only the leading tokens needs only theirs.
        read = state.hidden[:, : net.num_prefix_tokens] if net.global_pool == "token" else state.hidden
        logits: Tensor = net.forward_head(net.norm(read))
        return logits

    def own_output(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.network(inputs["pixels"])
        return logits
