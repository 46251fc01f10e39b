"""transformers' ResNet. A layer is a residual block."""

from collections.abc import Sequence

from torch import Tensor, nn

from lamina.models.convolutional import Cnn
from lamina.models.hf import HfModel, configured, load_network, load_preprocess
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network


class ResNet(Cnn, HfModel):
    auto_class = "AutoModelForImageClassification"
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

    def own_output(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.network(inputs["pixels"]).logits
        return logits


def build(blueprint: Blueprint) -> Network:
    config = configured(blueprint)
    return load_network(ResNet, blueprint, config, load_preprocess(blueprint, config))
