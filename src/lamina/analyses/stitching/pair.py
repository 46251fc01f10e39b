"""Two frozen networks run side by side on the same rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lamina.analyses.stitching.alignment import WHOLE, Layout, View, aligned, patch_grid
from lamina.errors import InputError
from lamina.models.layered import Inputs, LayeredModel, State
from lamina.tasks.task import Batch

OTHER_TOKENS = "models that tokenise the text differently cannot be stitched; pair models with one tokenizer"

PairedBatch = tuple[Batch, Batch]
"""The same rows, as the bottom and as the top take them."""


class Cut(NamedTuple):
    """The bottom's layer `bottom` stands in for the top's layer `top`."""

    bottom: int
    top: int


def matched_cuts(bottom_depth: int, top_depth: int, layers: Sequence[int] | None = None) -> list[Cut]:
    """Each of these layers of the top, or all, with the bottom's that is nearest in its share of the depth."""
    if layers and max(layers) > top_depth:
        raise InputError(f"stitching's `layers` has {max(layers)}, and the top has {top_depth} layers; lower it")
    chosen = layers or range(1, top_depth + 1)
    return [Cut(max(1, (2 * layer * bottom_depth + top_depth) // (2 * top_depth)), layer) for layer in chosen]


def all_cuts(bottom_depth: int, top_depth: int, layers: Sequence[int] | None = None) -> list[Cut]:
    matched = matched_cuts(bottom_depth, top_depth, layers)
    below = sorted({cut.bottom for cut in matched}) if layers else range(1, bottom_depth + 1)
    return [Cut(layer, cut.top) for layer in below for cut in matched]


@dataclass(frozen=True)
class Meeting:
    """One batch at one cut."""

    cut: Cut
    source: Tensor
    """The bottom's activations at the top's positions."""
    target: State
    """The top's own."""


class Pair:
    """Freezes both networks, and puts them in evaluation mode. Without `cuts`, it has the matched ones."""

    def __init__(
        self,
        bottom: LayeredModel,
        top: LayeredModel,
        cuts: Sequence[Cut] | None = None,
        views: tuple[View, View] = (WHOLE, WHOLE),
    ) -> None:
        self.bottom, self.top = (model.eval().requires_grad_(False) for model in (bottom, top))
        self.cuts = sorted(cuts or matched_cuts(bottom.depth, top.depth))
        self._views = views
        self._layouts: list[list[Layout]] = []

    def layouts(self, cut: Cut) -> tuple[Layout, Layout]:
        """The bottom's and the top's, which are known from the first batch on."""
        return self._layouts[0][cut.bottom - 1], self._layouts[1][cut.top - 1]

    def sources(self, batch: PairedBatch) -> Iterator[tuple[Cut, Tensor]]:
        """For each cut, the bottom's activations at the top's positions. One pass of the bottom serves all."""
        if "tokens" in batch[1].inputs and not torch.equal(_real(batch[0]), _real(batch[1])):
            raise InputError(OTHER_TOKENS)
        if not self._layouts:
            parts = zip((self.bottom, self.top), batch, self._views, strict=True)
            self._layouts = [_layouts_of(model, own.inputs, view) for model, own, view in parts]
        state, reached = self.bottom.embed(batch[0].inputs), 0
        for cut in self.cuts:
            state, reached = self.bottom.advance(state, reached, cut.bottom), cut.bottom
            yield cut, aligned(state, *self.layouts(cut))

    def meetings(self, batch: PairedBatch) -> Iterator[Meeting]:
        """`sources` beside one pass of the top, whose layers are held only while a later cut needs them."""
        last_use = {cut.top: cut for cut in self.cuts}
        above = enumerate(self.top.states(self.top.embed(batch[1].inputs)), start=1)
        held: dict[int, State] = {}
        for cut, source in self.sources(batch):
            while cut.top not in held:
                # A block may work in place.
                held = {layer: state.holding(state.hidden.clone()) for layer, state in held.items()}
                layer, state = next(above)
                if layer in last_use:
                    held[layer] = state
            target = held.pop(cut.top) if last_use[cut.top] == cut else held[cut.top]
            if source.shape[1:-1] != target.hidden.shape[1:-1] and self.layouts(cut)[1].grid is None:
                counts = f"{State(source).positions.shape[1]} and {target.positions.shape[1]} positions"
                raise InputError(f"networks with {counts}, and no grid over the image, cannot be stitched")
            yield Meeting(cut, source, target)


@torch.no_grad()
def reads_ahead(model: LayeredModel, inputs: Inputs) -> bool:
    """Whether the first text's last token changes what the model holds at the positions before it."""
    one = {name: value[:1] for name, value in inputs.items()}
    last, tokens = int(one["mask"].sum()) - 1, one["tokens"].clone()
    tokens[0, last] = int(tokens[0, last] == 0)
    own, other = (model.advance(model.embed(given)).hidden[0, :last] for given in (one, one | {"tokens": tokens}))
    return not torch.allclose(own, other, rtol=1e-5, atol=1e-6)


def samples_of(hidden: Tensor, like: State, skip_first: int = 0) -> Tensor:
    """`[rows, positions, width]` without the padding of `like`. Texts differ in length, so they come as one row."""
    positions = State(hidden).positions[:, skip_first:]
    return positions[like.context["mask"][:, skip_first:]][None] if "mask" in like.context else positions


def _layouts_of(model: LayeredModel, inputs: Inputs, view: View) -> list[Layout]:
    if "pixels" not in inputs:
        return [Layout()] * model.depth
    one = {name: value[:1] for name, value in inputs.items()}
    patches = Layout(patch_grid(model, one), model.prefix_tokens, view=view)
    shapes = [state.hidden.shape for state in model.states(model.embed(one))]
    others = {2: Layout(), 3: patches}
    return [others.get(len(shape)) or Layout((shape[2], shape[3]), is_map=True, view=view) for shape in shapes]


def _real(batch: Batch) -> Tensor:
    return batch.inputs["tokens"].masked_fill(~batch.inputs["mask"], -1)
