"""transformers' ViT."""

from collections.abc import Sequence

from torch import Tensor, nn

from lamina.models.hf import HfImageModel
from lamina.models.layered import Inputs, State


class ViT(HfImageModel):
    head = classifiers = ("classifier",)
    other_heads = ("pooler", "decoder", "embeddings.mask_token")
    final_norms = ("vit.layernorm",)
    adapter_sites = ("attention.o_proj", "mlp")
    prefix_tokens = 1

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return list(self.body.layers)

    def embed(self, inputs: Inputs) -> State:
        return State(self.body.embeddings(inputs["pixels"], interpolate_pos_encoding=self._is_resized(inputs)))

    def readout(self, state: State) -> Tensor:
        logits: Tensor = self.network.classifier(self.body.layernorm(self.feature(state)))
        return logits

    def own_output(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.network(inputs["pixels"], interpolate_pos_encoding=self._is_resized(inputs)).logits
        return logits

    def _is_resized(self, inputs: Inputs) -> bool:
        return tuple(inputs["pixels"].shape[-2:]) != tuple(self.body.embeddings.patch_embeddings.image_size)


build = ViT.build
