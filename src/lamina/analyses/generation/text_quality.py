"""How good a continuation is: its perplexity, diversity and coherence."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy

from lamina.errors import InputError
from lamina.models.readout import Readout

_TEXTS_AT_ONCE = 32


def diversity(texts: Sequence[Sequence[int]]) -> float:
    """The product, over n = 2 to 4, of the share of n-grams that are new to their text."""
    product = 1.0
    for n in (2, 3, 4):
        grams = [[tuple(text[at : at + n]) for at in range(len(text) - n + 1)] for text in texts]
        product *= sum(len(set(own)) for own in grams) / sum(map(len, grams))
    return product


@torch.no_grad()
def perplexity(readout: Readout, layer: int, prompts: Tensor, continuations: Tensor) -> float:
    """Of the continuations given their prompts, as `layer` predicts them. Logits exist for one text at a time."""
    model, total = readout.model, 0.0
    for prompt, continuation in zip(prompts, continuations, strict=True):
        state = model.advance(model.embed({"tokens": torch.cat([prompt, continuation[:-1]])[None]}), until=layer)
        logits = readout(layer, state.holding(state.hidden[0, len(prompt) - 1 :]))
        total += float(cross_entropy(logits.float(), continuation))
    # Without the final norm the loss can pass 709, where `math.exp` raises and this gives infinity.
    return float(torch.tensor(total / len(prompts), dtype=torch.float64).exp())


class Embedder:
    """Sentence vectors: the mean of a text encoder's last layer over the tokens."""

    def __init__(self, place: str, commit: str | None, device: torch.device) -> None:
        from transformers import AutoModel, AutoTokenizer

        options = {"trust_remote_code": False, **({"revision": commit} if commit else {})}
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(place, **options)
            self._model = AutoModel.from_pretrained(place, dtype="float32", **options).to(device).eval()
        except (OSError, ValueError) as error:
            cure = "name a text encoder under `analyses.generation.embedder`, or null for no coherence"
            raise InputError(f"cannot load the embedder '{place}': {error}; {cure}") from error
        # Some encoders keep two positions for themselves.
        self._longest = min(self._tokenizer.model_max_length, self._model.config.max_position_embeddings - 2)

    def coherence(self, prefixes: Sequence[str], continuations: Sequence[str]) -> float:
        """The mean cosine between each prefix and its continuation."""
        return float(cosine_similarity(self._vectors(prefixes), self._vectors(continuations)).mean())

    @torch.no_grad()
    def _vectors(self, texts: Sequence[str]) -> Tensor:
        vectors = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            options = {"padding": True, "truncation": True, "max_length": self._longest, "return_tensors": "pt"}
            batch = self._tokenizer(list(texts[start : start + _TEXTS_AT_ONCE]), **options).to(self._model.device)
            mask = batch["attention_mask"][..., None]
            vectors.append((self._model(**batch).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1))
        return torch.cat(vectors)
