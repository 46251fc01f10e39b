"""The top prediction of the plain readout, at each layer and position."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import Tensor

from lamina.errors import InputError
from lamina.models.build import build_network
from lamina.models.layered import State
from lamina.models.network import Network, Origin, Shape
from lamina.study.schema.model import Model
from lamina.tasks.language import CHUNK_TOKENS
from lamina.tasks.rows import tokenizer_of
from lamina.trace.pieces import piece, printable
from lamina.trace.shown import Cell, Trace
from lamina.trace.source import Source, no_head


@torch.no_grad()
def trace_text(source: Source, text: str) -> Trace:
    network = _load(source)
    model, tokenizer, task = network.model, tokenizer_of(network), network.shape.traits
    encoded = tokenizer.encode([text], None, None)
    if encoded.truncated:
        raise InputError(f"TEXT has more than the {tokenizer.longest:,} tokens that '{source.name}' takes; shorten it")
    if encoded.special.all():
        raise InputError(f"TEXT gives '{source.name}' no token; write some words")
    token = functools.cache(functools.partial(piece, tokenizer.library))
    named = token if task.predicts_next_token else lambda place: printable(network.outputs[place])

    def cells(logits: Tensor) -> Iterator[Cell]:
        if not logits.amax(dim=-1).isfinite().all():
            raise InputError(f"'{source.name}' gives an output that is not finite; check its weights")
        if task.label == "number":
            return (Cell(f"{value:.3f}") for value in logits.flatten().tolist())
        shares, places = (logits.sigmoid() if source.multi_label else logits.softmax(dim=-1)), logits.argmax(dim=-1)
        return map(Cell, map(named, places.tolist()), shares.amax(dim=-1).tolist())

    def parts(state: State) -> Iterable[State]:
        if not task.scores_each_token:
            return [state]
        return (State(chunk, layer=state.layer) for chunk in state.hidden[0].split(CHUNK_TOKENS))

    states = model.states(model.embed(tokenizer([text])))
    layers = [[cell for part in parts(state) for cell in cells(model.readout(part).float())] for state in states]
    heads = list(map(token, encoded.tokens.tolist())) if task.scores_each_token else ["the whole text"]
    what = "next token" if task.predicts_next_token else "tag" if task.has_tags else task.label
    return Trace(printable(source.name), printable(text), str(what), heads, layers)


def _load(source: Source) -> Network:
    """With no data, the head keeps its own outputs in their own order."""
    pinned = source.pinned
    origin = Origin(lambda digest: Path(source.locations[digest][0][0]), pinned.commit, **pinned.reading)
    network = build_network(Model.model_validate(pinned.identity), Shape([], 0, None, source.task), 0, origin)
    if not (network.has_trained_head and network.model.shared_readout):
        raise no_head(source.name)
    return network
