"""DETR. The backbone and the encoder are its embedding, and a layer is a layer of the decoder."""

import copy
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from lamina.errors import DivergedError, InputError
from lamina.models.hf import HfModel, configured, load_network
from lamina.models.hf_images import ProcessedImages, load_processor
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network


class Detr(HfModel):
    """The readout is `[rows, queries, classes + 1 + 4]`: logits, the last for "no object", and then the box.

    A box is its centre, width and height, as shares of the image.
    """

    auto_class = "AutoModelForObjectDetection"
    blocks_at = "decoder.layers"
    head = ("class_labels_classifier", "bbox_predictor")
    classifiers = ("class_labels_classifier",)
    extra_outputs = 1
    final_norms = ("model.decoder.layernorm",)

    @property
    def queries(self) -> int:
        return int(self.network.config.num_queries)

    def embed(self, inputs: Inputs) -> State:
        body, pixels = self.body, inputs["pixels"]
        features, visible = body.backbone(pixels, inputs["pixel_mask"])[-1]
        places = body.position_embedding(shape=features.shape, device=pixels.device, dtype=pixels.dtype, mask=visible)
        places, visible = places.flatten(2).mT, visible.flatten(1)
        tokens = body.input_projection(features).flatten(2).mT
        memory = body.encoder(inputs_embeds=tokens, attention_mask=visible, spatial_position_embeddings=places)
        hidden = pixels.new_zeros(len(pixels), self.queries, tokens.shape[-1])
        return State(hidden, {"memory": memory.last_hidden_state, "places": places, "visible": visible.bool()})

    def block(self, layer: int, state: State) -> State:
        context = state.context
        hidden = self.blocks[layer - 1](
            state.hidden if layer == 1 else self._passed_on(state.hidden),
            spatial_position_embeddings=context["places"],
            object_queries_position_embeddings=self.body.query_position_embeddings.weight.expand_as(state.hidden),
            encoder_hidden_states=context["memory"],
            encoder_attention_mask=context["visible"][:, None, None, :],
        )
        return state.holding(hidden)

    def feature(self, state: State) -> Tensor:
        return state.hidden

    def readout(self, state: State) -> Tensor:
        # In bfloat16, a box's place would be known to only 1 part in 256.
        with torch.autocast(state.hidden.device.type, enabled=False):
            net, hidden = self.network, self.body.decoder.layernorm(self._passed_on(state.hidden.float()))
            return torch.cat([net.class_labels_classifier(hidden), net.bbox_predictor(hidden).sigmoid()], dim=-1)

    def own_output(self, inputs: Inputs) -> Tensor:
        output = self.network(inputs["pixels"], pixel_mask=inputs["pixel_mask"])
        return torch.cat([output.logits, output.pred_boxes], dim=-1)

    def set_loss(self, output: Tensor, targets: Sequence[Mapping[str, Tensor]]) -> Tensor:
        """The set-matching loss (Carion et al. 2020) of one readout, with the configuration's coefficients."""
        config = copy.copy(self.network.config)
        config.auxiliary_loss = False
        output = output.float()
        if not output.isfinite().all():
            raise DivergedError("the boxes are not finite; lower `train.lr`, or set `train.clip`")
        logits, boxes = output[..., :-4], output[..., -4:]
        with torch.autocast(output.device.type, enabled=False):
            loss: Tensor = self.network.loss_function(logits, targets, output.device, boxes, config)[0]
        return loss

    def _passed_on(self, hidden: Tensor) -> Tensor:
        """With `auxiliary_loss`, transformers also applies the final norm after every layer."""
        normed: Tensor = self.body.decoder.layernorm(hidden) if self.network.config.auxiliary_loss else hidden
        return normed


class WholeImages(ProcessedImages):
    """Resized without cropping, so that boxes keep their place, and padded to the largest of the batch."""

    def example(self) -> Inputs:
        # Not through the processor, whose 800 pixels a side would make the check take seconds.
        mask = torch.ones(2, 96, 128, dtype=torch.long)
        mask[0, :, 64:] = 0
        return {"pixels": torch.randn(2, 3, 96, 128, generator=torch.Generator().manual_seed(0)), "pixel_mask": mask}


def build(blueprint: Blueprint) -> Network:
    settings, config = blueprint.settings.preprocess, configured(blueprint)
    if settings.crop or settings.interpolation or len(settings.size or ()) > 1:
        raise InputError("for DETR, `preprocess` takes `mean`, `std` and one `size`, that of the shorter side")
    if blueprint.dtype != torch.float32:
        raise InputError("half precision would place DETR's boxes only roughly; set the model's `dtype` to float32")
    config.num_channels = 3
    processor = load_processor(blueprint)
    processor.do_pad = True
    if settings.size:
        longest = round(settings.size[0] * 1333 / 800)
        processor.size = type(processor.size)(shortest_edge=settings.size[0], longest_edge=longest)
    return load_network(Detr, blueprint, config, WholeImages(processor))
