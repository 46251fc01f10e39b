"""BERT. Its pooler, a dense layer on the class token, is part of the head."""

from torch import Tensor

from lamina.models.encoder import TextEncoder
from lamina.models.layered import Inputs, State


class Bert(TextEncoder):
    head = ("bert.pooler", "classifier")
    classifiers = ("classifier",)
    other_heads = ("cls",)

    def arguments(self, inputs: Inputs) -> dict[str, Tensor]:
        segments = inputs["segments"].clamp(max=self.network.config.type_vocab_size - 1)
        return {"input_ids": inputs["tokens"], "token_type_ids": segments}

    def readout(self, state: State) -> Tensor:
        logits: Tensor = self.network.classifier(self.network.dropout(self.body.pooler(state.hidden)))
        return logits


build = Bert.build
