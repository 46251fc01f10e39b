"""RoBERTa and XLM-RoBERTa."""

from torch import Tensor

from lamina.models.encoder import TextEncoder
from lamina.models.layered import State


class Roberta(TextEncoder):
    head = ("classifier",)
    classifiers = ("classifier.out_proj",)
    other_heads = ("lm_head", "pooler")
    # Positions count from just after the padding token's id.
    unused_positions = 2

    def readout(self, state: State) -> Tensor:
        logits: Tensor = self.network.classifier(state.hidden)
        return logits


build = Roberta.build
