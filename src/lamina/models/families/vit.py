"""transformers' ViT."""

from torch import Tensor

from lamina.models.hf import HfImageModel
from lamina.models.layered import Inputs, State


class ViT(HfImageModel):
    blocks_at = "layers"
    head = classifiers = ("classifier",)
    other_heads = ("pooler", "decoder", "embeddings.mask_token")
    final_norms = ("vit.layernorm",)
    adapter_sites = ("attention.o_proj", "mlp")
    prefix_tokens = 1

    def embed(self, inputs: Inputs) -> State:
        return State(self.body.embeddings(inputs["pixels"], interpolate_pos_encoding=self._is_resized(inputs)))

    def own_output(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.network(inputs["pixels"], interpolate_pos_encoding=self._is_resized(inputs)).logits
        return logits

    def _is_resized(self, inputs: Inputs) -> bool:
        return tuple(inputs["pixels"].shape[-2:]) != tuple(self.body.embeddings.patch_embeddings.image_size)


build = ViT.build
