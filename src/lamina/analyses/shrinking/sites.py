"""Where a linear map can be folded into a block. It is found by trial, so no architecture is named."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from lamina.analyses.shrinking.rows import real
from lamina.models.layered import LayeredModel, State

_TOLERANCE = 1e-3
_MUTED = 1e-3
"""A channel whose gain is under this share of the largest is left alone, or its weights would grow without bound."""


@dataclass(frozen=True)
class Site:
    """A linear layer whose output, times `gain`, is added to the block's output, or to its closing norm's input."""

    model: LayeredModel
    layer: int
    linear: Any
    norm: nn.Module | None
    transposed: bool
    """Whether the weight is `[inputs, outputs]`."""
    gain: Tensor

    @property
    def has_bias(self) -> bool:
        return getattr(self.linear, "bias", None) is not None

    def run(self, given: State) -> tuple[Tensor, Tensor, State]:
        """The linear layer's input, with a 1 for a bias, and the sum that it adds to; then the block's output."""
        with _recording(self.model.blocks[self.layer - 1]) as calls:
            state = self.model.block(self.layer, given.holding(given.hidden.clone()))
        features = calls[self.linear][0][0]
        features = torch.cat([features, torch.ones_like(features[:, :1])], dim=1) if self.has_bias else features
        return features, calls[self.norm][0][0] if self.norm else state.positions.flatten(0, 1), state

    def fold(self, change: Tensor, given: State) -> bool:
        """Add `features @ change` to the sum. Returns whether the block then does so, on this batch."""
        features, before, _ = self.run(given)
        heard = self.gain.abs() > _MUTED * self.gain.abs().max()
        own = torch.where(heard, change / self.gain, 0)
        weight = own[:-1] if self.has_bias else own
        # Not in place: the full model shares these tensors.
        self.linear.weight.data = self.linear.weight + (weight if self.transposed else weight.T)
        if self.has_bias:
            self.linear.bias.data = self.linear.bias + own[-1]
        wanted = before + features @ (change * heard)
        wanted = self.norm(wanted) if self.norm else wanted
        found, kept = self.run(given)[2].positions.flatten(0, 1), real(given).flatten()
        return bool(((found - wanted).norm(dim=1) <= _TOLERANCE * wanted.norm(dim=1))[kept].all())


def find_site(model: LayeredModel, layer: int, given: State) -> Site | None:
    """The last linear layer of the block for which a random fold does what it should. `given` is any batch."""
    with _recording(model.blocks[layer - 1]) as calls:
        output = model.block(layer, given.holding(given.hidden.clone())).positions.flatten(0, 1)
    once = {module: own[0] for module, own in calls.items() if len(own) == 1 and own[0][1].shape == output.shape}
    closing = [module for module, (into, out) in once.items() if into.shape == out.shape and torch.equal(out, output)]
    uses = [parameter for _, parameter in model.named_parameters(remove_duplicate=False)]
    for linear, (into, _) in reversed(once.items()):
        weight = getattr(linear, "weight", None)
        if not (isinstance(weight, Tensor) and len(into) == len(output) and sum(one is weight for one in uses) == 1):
            continue
        for norm in (None, *(module for module in closing[:1] if module is not linear)):
            for transposed in (False, True):
                if weight.shape == (output.shape[1], into.shape[1])[:: -1 if transposed else 1]:
                    site = _with_gain(Site(model, layer, linear, norm, transposed, output.new_ones(())), given)
                    if _passes(site, given):
                        return site
    return None


def _with_gain(site: Site, given: State) -> Site:
    """A LayerScale or a residual multiplier shows in what a large constant does to the sum."""
    before = site.run(given)[1]
    push = 1e3 * float(before.abs().max())
    with site.linear.register_forward_hook(lambda _, __, output: output + push):
        gain = (site.run(given)[1] - before)[real(given).flatten()].mean(dim=0) / push
    return replace(site, gain=gain)


def _passes(site: Site, given: State) -> bool:
    """The fold is as large as the state, so that a wrong one cannot hide within the tolerance."""
    features, before, _ = site.run(given)
    change = torch.randn(features.shape[1], before.shape[1], generator=torch.Generator().manual_seed(0)).to(before)
    held = [(parameter, parameter.data) for parameter in site.linear.parameters()]
    passed = site.fold(change * before.norm() / (features @ change).norm(), given)
    for parameter, data in held:
        parameter.data = data
    return passed and bool(site.gain.any())


@contextlib.contextmanager
def _recording(block: nn.Module) -> Iterator[dict[nn.Module, list[tuple[Tensor, Tensor]]]]:
    """The input and output, as `[tokens, width]`, of each call with one argument to a module with its own weights."""
    calls: dict[nn.Module, list[tuple[Tensor, Tensor]]] = {}

    def record(module: nn.Module, given: tuple[Any, ...], named: dict[str, Any], output: Any) -> None:
        if (
            len(given) == 1
            and not named
            and all(isinstance(one, Tensor) and one.ndim > 1 for one in (given[0], output))
        ):
            calls.setdefault(module, []).append((given[0].flatten(0, -2).clone(), output.flatten(0, -2).clone()))

    with contextlib.ExitStack() as hooks:
        for module in block.modules():
            if next(module.parameters(recurse=False), None) is not None and module is not block:
                hooks.enter_context(module.register_forward_hook(record, with_kwargs=True))
        yield calls
