"""A linear head for a body of transformers that has no class of its own for the task."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from lamina.models.general.traced import Reads
from lamina.models.model_classes import class_for


def has_decoder(config: Any) -> bool:
    """An encoder that was saved alone says that it has none, and its class would still build one."""
    return bool(config.is_encoder_decoder or class_for(config, "AutoModelForSeq2SeqLM"))


def text_config(config: Any) -> Any:
    """The part of a configuration that sizes the studied blocks."""
    return getattr(config, "encoder", config) if config.is_encoder_decoder else config.get_text_config()


def with_head(config: Any, reads: Reads | None) -> Any:
    """A class of the body's own kind, so that the library loads the body's checkpoints into it.

    If it `reads` nothing, it has no head, and gives the body's output.
    """
    if (body := class_for(config, "AutoModel")) is None:
        raise ValueError("it has no class for the body alone")
    return _headed(body, reads)


@functools.cache
def _headed(body: Any, reads: Reads | None) -> Any:
    from transformers.modeling_outputs import SequenceClassifierOutput

    base: Any = next(kind for kind in body.__mro__ if kind.__name__.endswith("PreTrainedModel"))

    class Headed(base):  # type: ignore[misc]
        base_model_prefix = base.base_model_prefix or "model"

        def __init__(self, config: Any) -> None:
            super().__init__(config)
            own = body(config)
            self.encoder_alone = has_decoder(config)
            if self.encoder_alone:
                del own.decoder
                for key in ("_tied_weights_keys", "all_tied_weights_keys"):
                    tied = (getattr(own, key, None) or {}).items()
                    setattr(own, key, {one: other for one, other in tied if "decoder" not in one + other})
            setattr(self, self.base_model_prefix, own)
            self.classifier = nn.Linear(text_config(config).hidden_size, config.num_labels) if reads else nn.Identity()
            self.post_init()

        def forward(self, attention_mask: Tensor | None = None, token_type_ids: Any = None, **inputs: Any) -> Any:
            given = {"attention_mask": attention_mask, "token_type_ids": token_type_ids}
            inputs |= {key: value for key, value in given.items() if value is not None}
            if self.encoder_alone:
                inputs.pop("use_cache", None)
            hidden = (self.base_model.encoder if self.encoder_alone else self.base_model)(**inputs)[0]
            # A body may keep its last layer wider than its weights, as Mamba does.
            hidden = hidden.to(self.classifier.weight.dtype) if reads else hidden
            if reads in ("each", None):
                return SequenceClassifierOutput(logits=self.classifier(hidden))
            mask = attention_mask
            if mask is None or mask.shape != hidden.shape[:2]:
                mask = hidden.new_ones(hidden.shape[:2], dtype=torch.long)
            if reads == "mean":
                pooled = hidden.masked_fill(mask[..., None] == 0, 0).sum(dim=1) / mask.sum(dim=1, keepdim=True)
            else:
                pooled = hidden[torch.arange(len(hidden)), mask.sum(dim=1) - 1 if reads == "last" else 0]
            return SequenceClassifierOutput(logits=self.classifier(pooled))

    Headed.__name__ = Headed.__qualname__ = f"{body.__name__}WithLinearHead"
    Headed.__module__ = body.__module__
    return Headed
