"""Which positions of a batch are padding. A mask here is `[samples, positions]` of bool, and false on padding."""

import re

import torch
from torch import Tensor, nn

from lamina.capturing.batches import Batch
from lamina.errors import InputError, notify

_LENGTHS = re.compile(r"(^|_)len(gth)?s?$")
_TARGETS = {"decoder_input_ids", "decoder_inputs_embeds", "tgt", "trg"}
_CURE = "give the batch a [samples, tokens] `attention_mask` that is 1 on tokens and 0 on padding"


def reads_target(batch: Batch, layer: str) -> bool:
    """Whether the layer is a decoder's, with a sequence of its own."""
    return "decoder" in layer and not _TARGETS.isdisjoint(batch.named)


def mask_of(batch: Batch, layer: str = "") -> Tensor | None:
    """The batch's own mask, for the layer of this name."""
    named = {key: value for key, value in batch.named.items() if isinstance(value, Tensor)}
    if reads_target(batch, layer):
        return named["decoder_attention_mask"] != 0 if "decoder_attention_mask" in named else None
    if (mask := named.get("attention_mask")) is not None:
        if mask.ndim != 2 or bool((mask < 0).any()):
            raise InputError(f"`attention_mask` does not say plainly which tokens are padding; {_CURE}")
        return mask != 0
    if keys := sorted(named.keys() & {"src_key_padding_mask", "key_padding_mask"}):
        return named[keys[0]] == 0
    return None


def unnamed_mask(batch: Batch, *, attends: bool) -> Tensor | None:
    """Under other names, libraries disagree on what 1 means. A sample without padding settles it.

    If the model `attends` with torch's own modules, a square mask is one between tokens.
    """
    for key, mask in batch.masks().items():
        if not (attends and len(mask) == mask.shape[1] and "pad" not in key):
            readings = [reading for reading in (mask != 0, mask == 0) if reading.any(dim=1).all()]
            if len(readings) != 1:
                raise InputError(f"cannot tell whether `{key}` marks the tokens or the padding; {_CURE}")
            return readings[0]
    for key, lengths in batch.named.items():
        if _LENGTHS.search(str(key)) and batch.gives(lengths) and lengths.ndim == 1 and not lengths.is_floating_point():
            # The channels may come before the positions.
            for size in (size for size in batch.main.shape[1:] if size >= lengths.max()):
                return torch.arange(size, device=lengths.device).lt(lengths[:, None])
    return None


def padded_on_the_right(batch: Batch, model: nn.Module) -> Batch:
    """transformers counts positions from a row's start, so padding on the left would change a text's features."""
    text = batch.named.keys() & {"input_ids", "inputs_embeds"} and "position_ids" not in batch.named
    library = any(type(module).__module__.startswith("transformers") for module in model.modules())
    if not (text and library) or (mask := mask_of(batch)) is None or mask[:, 0].all():
        return batch
    rows, length = torch.arange(len(mask), device=mask.device)[:, None], mask.shape[1]
    columns = (torch.arange(length, device=mask.device) + mask.int().argmax(dim=1, keepdim=True)) % length
    decoders = [value for key, value in batch.named.items() if key.startswith("decoder_")]

    def shifted(tensor: Tensor) -> Tensor:
        moves = tensor.shape[:2] == mask.shape and not any(tensor is other for other in decoders)
        return tensor[rows, columns] if moves else tensor

    return batch.changed(shifted)


def fitted(mask: Tensor | None, positions: Tensor, model: nn.Module, layer: str) -> Tensor | None:
    """The mask, checked against a layer's `[samples, positions, width]`. None if there is no padding."""
    if mask is None or mask.all():
        return None
    if mask.shape != positions.shape[:2] and hasattr(model, "_get_feature_vector_attention_mask"):
        # Speech models of transformers take a mask over the waveform, and know what it is over their frames.
        mask = model._get_feature_vector_attention_mask(positions.shape[1], mask.long()).bool()  # type: ignore[operator]
    if mask.shape != positions.shape[:2]:
        raise InputError(
            f"'{layer}' has {positions.shape[1]} positions and the mask has {mask.shape[1]}, so its padding is "
            "unknown; use batches without padding, or pass a function as `pooling`"
        )
    if not mask.any(dim=1).all():
        raise InputError(f"a sample is all padding; leave it out, or {_CURE}")
    return mask.to(positions.device)


def tell_unmasked(batch: Batch, model: nn.Module) -> None:
    """Give notice if a batch that has no mask starts or ends in the model's padding token."""
    embedding = next((module for module in model.modules() if isinstance(module, nn.Embedding)), None)
    ids, pad = batch.main, getattr(embedding, "padding_idx", None)
    if pad is None or ids.ndim != 2 or ids.is_floating_point():
        return
    if any((end == pad).all(dim=1).any() for end in (ids[:, :2], ids[:, -2:])):
        notify(f"the batches hold the padding token {pad} and no mask, so padding counts as text; {_CURE}")
