"""Running a batch through a network, with each row leaving on its own."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lamina.analyses.exits.rules import Policy, Scores
from lamina.models.layered import Inputs, State
from lamina.models.readout import Readout
from lamina.tasks.classification import score_logits
from lamina.tasks.examples import to_device


@dataclass(frozen=True)
class Exited:
    """Both on the host."""

    logits: Tensor
    """`[rows, outputs]`, each from the layer at which the row left."""
    layers: Tensor
    """`[rows]`."""


@torch.no_grad()
def run_with_exits(readout: Readout, inputs: Inputs, policy: Policy | None) -> Exited:
    """A row that has left is taken out of the batch. With no policy, this is the plain forward pass.

    The host waits for a GPU once for the answer, and once for each layer at which it has to decide who leaves.
    The model's library may wait too, when it builds the mask for the rows that stay.
    """
    model, depth = readout.model, readout.model.depth
    state = model.embed(inputs)
    rows = np.arange(len(state.hidden))
    layers = np.full(len(rows), depth)
    if policy is None:
        return Exited(readout(depth, model.advance(state)).cpu(), torch.from_numpy(layers))
    history: Scores = {}
    device = state.hidden.device
    places = torch.arange(len(rows), device=device)
    for layer in range(1, depth + 1):
        state = model.block(layer, state)
        latest = readout(layer, state)
        if layer == 1:
            logits = latest.clone()
        else:
            logits[places] = latest
        if layer == depth:
            break
        history = _extended(history, latest, state)
        leaves = policy.leaves(history)[-1]
        layers[rows[leaves]] = layer
        if leaves.all():
            break
        if leaves.any():
            rows, history = rows[~leaves], {name: values[:, ~leaves] for name, values in history.items()}
            staying = to_device(torch.from_numpy(np.flatnonzero(~leaves)), device)
            places, state = places[staying], state.rows(staying)
            if "length" in history:
                state = _unpadded(state, int(history["length"][-1].max()))
    return Exited(logits.cpu(), torch.from_numpy(layers))


def _extended(history: Scores, logits: Tensor, state: State) -> Scores:
    """With the texts' `length` too, if their padding can be cut. Any further context may not bear that."""
    scores = score_logits(logits, logits.new_zeros(len(logits), dtype=torch.long))
    del scores["loss"]
    if "mask" in state.context and all(one.shape == state.hidden.shape[:2] for one in state.context.values()):
        scores["length"] = state.context["mask"].sum(dim=1)
    # All in one copy. float32 holds whole numbers up to 16 million exactly.
    latest = dict(zip(scores, torch.stack([*scores.values()]).cpu().numpy()[:, None], strict=True))
    return {name: np.concatenate([history[name], values]) for name, values in latest.items()} if history else latest


def _unpadded(state: State, length: int) -> State:
    """Without the padding that only rows which have left made necessary."""
    context = {name: value[:, :length] for name, value in state.context.items()}
    return replace(state, hidden=state.hidden[:, :length].contiguous(), context=context)
