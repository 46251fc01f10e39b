"""Running a batch through a network, with each row leaving on its own."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lamina.analyses.exits.rules import Policy, Scores
from lamina.models.layered import Inputs, State
from lamina.models.readout import Readout
from lamina.tasks.classification import score_logits


@dataclass(frozen=True)
class Exited:
    logits: Tensor
    """`[rows, outputs]`, each from the layer at which the row left."""
    layers: Tensor
    """`[rows]`."""


@torch.no_grad()
def run_with_exits(readout: Readout, inputs: Inputs, policy: Policy | None) -> Exited:
    """A row that has left is taken out of the batch. With no policy, this is the plain forward pass."""
    model, depth = readout.model, readout.model.depth
    state = model.embed(inputs)
    rows = np.arange(len(state.hidden))
    layers = np.full(len(rows), depth)
    if policy is None:
        return Exited(readout(depth, model.advance(state)), torch.from_numpy(layers))
    history: Scores = {}
    for layer in range(1, depth + 1):
        state = model.block(layer, state)
        latest = readout(layer, state)
        if layer == 1:
            logits = latest.clone()
        else:
            logits[rows] = latest
        if layer == depth:
            break
        history = _extended(history, latest)
        leaves = policy.leaves(history)[-1]
        layers[rows[leaves]] = layer
        if leaves.all():
            break
        if leaves.any():
            rows, history = rows[~leaves], {name: values[:, ~leaves] for name, values in history.items()}
            state = _unpadded(state.rows(torch.from_numpy(np.flatnonzero(~leaves)).to(latest.device)))
    return Exited(logits, torch.from_numpy(layers))


def _extended(history: Scores, logits: Tensor) -> Scores:
    scores = score_logits(logits, logits.new_zeros(len(logits), dtype=torch.long))
    latest = {name: values.cpu().numpy()[None] for name, values in scores.items() if name != "loss"}
    return {name: np.concatenate([history[name], values]) for name, values in latest.items()} if history else latest


def _unpadded(state: State) -> State:
    """Without the padding that only rows which have left made necessary. Any further context may not bear cutting."""
    if state.context.keys() != {"mask", "content"}:
        return state
    length = int(state.context["mask"].sum(dim=1).max())
    context = {name: value[:, :length] for name, value in state.context.items()}
    return replace(state, hidden=state.hidden[:, :length].contiguous(), context=context)
