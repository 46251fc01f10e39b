"""DistilBERT."""

from torch import Tensor

from lamina.models.encoder import TextEncoder
from lamina.models.layered import State


class DistilBert(TextEncoder):
    blocks_at = "transformer.layer"
    head = ("pre_classifier", "classifier")
    classifiers = ("classifier",)
    other_heads = ("vocab_transform", "vocab_layer_norm", "vocab_projector")
    adapter_sites = ("attention.out_lin", "ffn.lin2")

    def readout(self, state: State) -> Tensor:
        net = self.network
        logits: Tensor = net.classifier(net.dropout(net.pre_classifier(self.feature(state)).relu()))
        return logits


build = DistilBert.build
