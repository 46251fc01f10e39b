"""Decoding with a KV cache that may stop at an inner layer: nucleus sampling, and self-speculation."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lamina.errors import InputError
from lamina.models.general.text import NextToken
from lamina.models.layered import State
from lamina.models.readout import Readout


class Decoder:
    """A model with one KV cache. Its layers may be at different places in the text, as when only some have drafted."""

    def __init__(self, readout: Readout) -> None:
        from transformers import DynamicCache

        self.model, self._cache = _as_decoder(readout), DynamicCache()

    def begin(self, tokens: Tensor, until: int) -> State:
        """`[rows, tokens]` that continue the text, through blocks 1 to `until`."""
        places = self._cache.get_seq_length(0) + torch.arange(tokens.shape[1], device=tokens.device)
        return self.advance(self.model.embed({"tokens": tokens, "places": places[None]}), 0, until)

    def advance(self, state: State, after: int, until: int) -> State:
        for layer in range(after + 1, until + 1):
            state = self.model.cached_block(layer, state, self._cache)
        return state

    def forget(self, tokens: int) -> None:
        """Take back the last tokens, in every layer."""
        self._cache.crop(-tokens)


@torch.no_grad()
def sample(
    readout: Readout, prompts: Tensor, layer: int, length: int, top_p: float, generator: torch.Generator
) -> Tensor:
    """`[rows, length]` tokens by nucleus sampling from `layer`. Later blocks never run; end-of-text ends nothing."""
    from transformers import TopPLogitsWarper

    decoder, nucleus = Decoder(readout), TopPLogitsWarper(top_p)
    tokens = [prompts]
    for _ in range(length):
        state = decoder.begin(tokens[-1], layer)
        logits = nucleus(None, readout(layer, state.holding(state.last())))
        tokens.append(torch.multinomial(logits.softmax(dim=-1), 1, generator=generator))
    return torch.cat(tokens[1:], dim=1)


@dataclass(frozen=True)
class Speculated:
    tokens: list[int]
    drafted: int
    accepted: int


@torch.no_grad()
def speculate(
    readout: Readout, prompt: Tensor, layer: int, length: int, draft: int, stop: int | None = None
) -> Speculated:
    """The full model's greedy continuation of `[tokens]`, by self-speculation, as in LayerSkip.

    Blocks 1 to `layer` guess `draft` tokens one by one, and the others check them in one pass that starts from the
    states of the guesses. So no block sees a token twice. The text ends early after the token `stop`.
    """
    decoder, depth = Decoder(readout), readout.model.depth

    def best(layer: int, state: State) -> Tensor:
        return readout(layer, state).argmax(dim=-1)

    state = decoder.begin(prompt[None], depth)
    tokens: list[int] = best(depth, state.holding(state.last())).tolist()
    drafted = accepted = 0
    while len(tokens) < length and stop not in tokens:
        guesses = [prompt.new_tensor([tokens[-1:]])]
        states = [decoder.begin(guesses[0], layer)]
        for _ in range(min(draft, length - len(tokens) - 1)):
            guesses.append(best(layer, states[-1]))
            states.append(decoder.begin(guesses[-1], layer))
        verdicts = best(depth, decoder.advance(_joined(states), layer, depth))[0]
        right = int((torch.cat(guesses, dim=1)[0, 1:] == verdicts[:-1]).cumprod(dim=0).sum())
        tokens += verdicts[: right + 1].tolist()
        decoder.forget(len(guesses) - 1 - right)
        drafted, accepted = drafted + len(guesses) - 1, accepted + right
    return Speculated(tokens[: tokens.index(stop) + 1] if stop in tokens else tokens, drafted, accepted)


def plain_greedy(readout: Readout, prompt: Tensor, length: int) -> Speculated:
    """What `speculate` must equal, from the library's own `generate`."""
    return Speculated(_as_decoder(readout).own_greedy(prompt, length), 0, 0)


def _as_decoder(readout: Readout) -> NextToken:
    if not isinstance(readout.model, NextToken):
        raise InputError("generating text needs a language model of transformers; leave this run out")
    return readout.model


def _joined(states: list[State]) -> State:
    context = {name: torch.cat([state.context[name] for state in states], dim=1) for name in states[0].context}
    return replace(states[0], hidden=torch.cat([state.hidden for state in states], dim=1), context=context)
