"""transformers' ResNet. A layer is a residual block."""

from collections.abc import Sequence

from torch import Tensor, nn

from lamina.models.hf import HfImageModel
from lamina.models.layered import Inputs, State
from lamina.models.vision import Cnn


class ResNet(HfImageModel, Cnn):
    head = classifiers = ("classifier.1",)

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return [block for stage in self.body.encoder.stages for block in stage.layers]

    def embed(self, inputs: Inputs) -> State:
        return State(self.body.embedder(inputs["pixels"]))

    def feature(self, state: State) -> Tensor:
        return self.mean(state)

    def readout(self, state: State) -> Tensor:
        logits: Tensor = self.network.classifier(self.body.pooler(state.hidden))
        return logits


build = ResNet.build
