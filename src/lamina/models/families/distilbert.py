"""DistilBERT."""

from collections.abc import Sequence

from torch import Tensor, nn

from lamina.models.encoder import TextEncoder
from lamina.models.layered import Inputs, State


class DistilBert(TextEncoder):
    head = ("pre_classifier", "classifier")
    classifiers = ("classifier",)
    other_heads = ("vocab_transform", "vocab_layer_norm", "vocab_projector")
    adapter_sites = ("attention.out_lin", "ffn.lin2")

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return list(self.body.transformer.layer)

    def arguments(self, inputs: Inputs) -> dict[str, Tensor]:
        return {"input_ids": inputs["tokens"]}

    def readout(self, state: State) -> Tensor:
        net = self.network
        logits: Tensor = net.classifier(net.dropout(net.pre_classifier(self.feature(state)).relu()))
        return logits


build = DistilBert.build
