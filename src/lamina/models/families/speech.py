"""wav2vec 2.0 and its kin, and Whisper's encoder. A layer holds a vector for each frame, and the head reads their mean.

The batch is that of `Waves`. A state's context keeps its mask as `heard`, since `mask` and `content` are of frames.
"""

import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from lamina.errors import InputError
from lamina.models.general.pretrained import Pretrained
from lamina.models.general.traced import Recording, standing_in
from lamina.models.hf import configured, load_extractor
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network
from lamina.models.state_dicts import Mismatch, StateDict
from lamina.models.waves import Waves

_MASK_VECTOR = "masked_spec_embed"


class Speech(Pretrained):
    auto_class = "AutoModelForAudioClassification"
    saved_as = ("ForSequenceClassification",)

    @classmethod
    def build(cls, blueprint: Blueprint, config: Any, shortest: int = 1) -> Network:
        waves = Waves(load_extractor(blueprint), shortest)
        return cls.load(_without_layer_weights(blueprint, config), config, waves)

    @classmethod
    def make(cls, config: Any, **options: Any) -> Self:
        """Whisper's class for the task has no decoder."""
        return super(Pretrained, cls).make(config, **options)

    @abstractmethod
    def frames(self, heard: Tensor) -> Tensor:
        """`[rows, frames]`: which frames are the clip's own."""

    def adapt(self, one: Inputs) -> None:
        """The head is known, so there is nothing more to learn."""

    def context_of(self, inputs: Inputs) -> Inputs:
        return {"waves": inputs["waves"], "heard": inputs["mask"], "content": self.frames(inputs["mask"])}

    def readout(self, state: State) -> Tensor:
        """Not through the library's pass, which would mask frames again, and in place."""
        normed = self.normed(state)
        return self._through(self.head, self.mean(normed) if "mask" in state.context else normed.hidden.mean(dim=1))


class Whisper(Speech):
    """Its blocks and its head read all 30 seconds, so it has no `mask`. Its features are of the clip's own frames."""

    def frames(self, heard: Tensor) -> Tensor:
        encoder = self.network.encoder
        places = torch.arange(encoder.max_source_positions, device=heard.device)
        return places * int(encoder.conv2.stride[0]) < heard.sum(dim=1, keepdim=True)

    def run(self, inputs: Inputs) -> Tensor:
        return self.call({"input_features": inputs["waves"].to(self.network.dtype)})


class Wav2Vec2(Speech):
    def frames(self, heard: Tensor) -> Tensor:
        count: Callable[[Any], Tensor] = self.network._get_feat_extract_output_lengths
        return torch.arange(int(count(heard.shape[1])), device=heard.device) < count(heard.sum(dim=1, keepdim=True))

    def context_of(self, inputs: Inputs) -> Inputs:
        context = super().context_of(inputs)
        return {**context, "mask": context["content"]}

    def run(self, inputs: Inputs) -> Tensor:
        heard = inputs.get("heard", inputs["mask"]).long()
        return self.call({"input_values": inputs["waves"].to(self.network.dtype), "attention_mask": heard})

    def own_output(self, inputs: Inputs) -> Tensor:
        """One clip at a time, since the library's batches are changed by their padding."""
        clips = zip(inputs["waves"].to(self.network.dtype), inputs["mask"], strict=True)
        return torch.cat([self.call({"input_values": wave[mask][None]}) for wave, mask in clips])

    def record(self, inputs: Inputs, run: Callable[[Inputs], Any] | None = None) -> Recording:
        """Before the blocks, each clip goes alone through whatever looks along it: a group norm sees all of it."""
        body, samples, frames = self.body, *(inputs[key].sum(dim=1).tolist() for key in ("heard", "mask"))
        convolutions, positions = body.feature_extractor, body.encoder.pos_conv_embed
        alone, convolve = functools.partial(_alone, inputs["mask"].shape[1]), convolutions.forward
        stand_ins: dict[Any, Callable[..., Tensor]] = {
            convolutions: lambda waves: alone(lambda wave: convolve(wave).mT, samples, waves).mT,
            positions: functools.partial(alone, positions.forward, frames),
        }
        body._mask_hidden_states = lambda hidden, **_: alone(self._spec_augment, frames, hidden)
        try:
            with standing_in(stand_ins, hooked=True):
                recording: Recording = super().record(inputs, run)
                return recording
        finally:
            del body._mask_hidden_states

    def _spec_augment(self, hidden: Tensor) -> Tensor:
        """Of one clip. One so short that the fewest masks could hide all of it is left whole."""
        config = self.network.config
        hidden_most = config.mask_time_length * max(1, config.mask_time_min_masks) if config.mask_time_prob else 0
        if not self.training or hidden.shape[1] <= hidden_most:
            return hidden
        masked: Tensor = type(self.body)._mask_hidden_states(self.body, hidden.clone())
        return masked

    def load_weights(self, weights: StateDict) -> Mismatch:
        """Some checkpoints lack the vector that masked frames get in training. It then starts as in a new model."""
        mismatch = super().load_weights(weights)
        missing = [name for name in mismatch.missing if not name.endswith(_MASK_VECTOR)]
        if len(missing) < len(mismatch.missing):
            getattr(self.body, _MASK_VECTOR).data.uniform_(generator=torch.Generator().manual_seed(0))
        unexpected = [name for name in mismatch.unexpected if not name.endswith(_MASK_VECTOR)]
        return replace(mismatch, missing=missing, unexpected=unexpected)


def _alone(frames: int, function: Callable[[Tensor], Tensor], lengths: list[int], batch: Tensor) -> Tensor:
    """`[rows, frames, width]`: the result for each row without its padding, padded with zeros."""
    rows = (function(row[None, :length]) for row, length in zip(batch, lengths, strict=True))
    return torch.cat([pad(row, (0, 0, 0, frames - row.shape[1])) for row in rows])


def _without_layer_weights(blueprint: Blueprint, config: Any) -> Blueprint:
    """A head on a weighted sum of all layers can read no single one."""
    if not config.use_weighted_layer_sum:
        return blueprint
    settings, saved = blueprint.settings, blueprint.shape.traits.saved_as
    has_head = settings.published and any(name.endswith(saved) for name in config.architectures or ())
    if "use_weighted_layer_sum" in settings.args or (has_head and settings.head != "new"):
        raise InputError(
            f"the head of '{blueprint.name}' reads a weighted sum of all layers (`use_weighted_layer_sum`), so it "
            "cannot read one; set `head: new` for geometry, probes and training, and keep that key out of `args`"
        )
    config.use_weighted_layer_sum = False
    ignored = [*(settings.ignore_weights or ()), "layer_weights"]
    return replace(blueprint, settings=settings.model_copy(update={"ignore_weights": ignored}))


def whisper(blueprint: Blueprint) -> Network:
    return Whisper.build(blueprint, configured(blueprint))


def wav2vec2(blueprint: Blueprint) -> Network:
    config, shortest = configured(blueprint), 1
    for kernel, stride in zip(config.conv_kernel[::-1], config.conv_stride[::-1], strict=True):
        shortest = (shortest - 1) * stride + kernel
    return Wav2Vec2.build(blueprint, config, shortest)
