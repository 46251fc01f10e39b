"""The one interface through which training, caching and stitching see a network."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, cast

import torch
from torch import Tensor, nn

from lamina.errors import InputError
from lamina.models import pruning
from lamina.models.precision import usual_dtype
from lamina.models.state_dicts import Mismatch, StateDict, load_by_name

Inputs = Mapping[str, Tensor]
"""A batch as the network takes it. Each tensor's first dimension is the rows."""
Operation = Literal["training", "skipping", "stitching", "exits", "generation"]


@dataclass(frozen=True)
class State:
    """A batch between two blocks."""

    hidden: Tensor
    """`[rows, width]`, `[rows, tokens, width]` or, for a map, `[rows, channels, height, width]`."""
    context: Mapping[str, Tensor] = field(default_factory=dict)
    """What blocks need beside `hidden`. Each tensor's first dimension is the rows.

    Text has two `[rows, tokens]` of bool: `mask` is false on padding, which is always on the right, and `content` is
    also false on the special tokens that the tokenizer added.
    """
    layer: int | None = None
    """Whose output this is, as `embed` and `block` set it. A model with a classifier per layer needs it."""

    @property
    def positions(self) -> Tensor:
        """`hidden` as `[rows, positions, width]`."""
        if self.hidden.ndim == 4:
            return self.hidden.flatten(2).mT
        return self.hidden if self.hidden.ndim == 3 else self.hidden[:, None]

    def last(self) -> Tensor:
        """`[rows, width]`: the last position that is not padding."""
        if "mask" not in self.context:
            return self.positions[:, -1]
        return self.at(self.context["mask"].sum(dim=1) - 1)

    def at(self, position: Tensor) -> Tensor:
        """`[rows, width]`: each row's own position."""
        return self.positions[torch.arange(len(position), device=position.device), position]

    def rows(self, index: Tensor) -> "State":
        return State(self.hidden[index], {name: value[index] for name, value in self.context.items()}, self.layer)

    def holding(self, hidden: Tensor) -> "State":
        return replace(self, hidden=hidden)


def _with_own_classifier(readout: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def read(model: "LayeredModel", state: State) -> Tensor:
        if not model.inner_classifiers:
            return readout(model, state)
        with model.classifiers_of(state.layer):
            return readout(model, state)

    return read


class LayeredModel(nn.Module, ABC):
    """`embed`, then blocks 1 to L, then a readout that can follow any block. Layer l is the output of block l."""

    network: Any
    """The library's own model. Its state dict is what a run stores, and the names below are of its modules."""
    head: Sequence[str] = ()
    """The modules that belong to the task. A checkpoint without them has no trained head."""
    classifiers: Sequence[str] = ()
    """The linear layers among them that have an output for each class."""
    other_heads: Sequence[str] = ()
    """Modules of the same body's other tasks. A checkpoint may hold them, and they are passed over."""
    extra_outputs = 0
    """Outputs of the classifiers that follow the classes, such as DETR's "no object"."""
    final_norms: Sequence[str] = ()
    """The norms between the last block and the head."""
    shared_readout = True
    """False where widths differ by layer, so that the readout fits the last layer alone."""
    prefix_tokens = 0
    """Leading tokens that are no part of the image: the class token, registers."""
    adapter_sites: Sequence[str] = ()
    """The modules of a block that an adapter follows: the attention's projection, and the feed-forward."""
    streams = (torch.float32, torch.float32)
    """The precision in which the network holds layer 0, and the later layers. A `State` is float32 either way."""

    def __init__(self, network: Any = None) -> None:
        super().__init__()
        self.network = network
        self.inner_classifiers = nn.ModuleList()
        """Empty if all layers share the classifiers. Else, for each layer but the last, its own weight matrices."""
        self.adapters = nn.ModuleDict()
        """For each block that has them, one for each of `adapter_sites`."""
        self.scaffolding = nn.ModuleDict()
        """What an objective trains beside the model, and no run stores."""
        self.own_pooling: nn.Module | None = None
        """Takes the place of `feature` where a model declares how its normed tokens become one vector."""
        self.cut_args: dict[str, Any] = {}
        """If blocks were dropped, the `args` that build a network without them."""

    def __init_subclass__(cls) -> None:
        """A family's methods need not know of `State.layer`, nor of a classifier per layer."""
        super().__init_subclass__()
        wrappers: dict[str, Any] = {"embed": _at_layer_zero, "block": _at_its_layer, "readout": _with_own_classifier}
        for name, wrap in wrappers.items():
            if name in vars(cls):
                setattr(cls, name, functools.wraps(vars(cls)[name])(wrap(vars(cls)[name])))

    @property
    def blocks(self) -> Sequence[nn.Module]:
        """Block l is at place l - 1."""
        return list(self.network.blocks)

    @property
    def depth(self) -> int:
        return len(self.blocks)

    @property
    def dtype(self) -> torch.dtype:
        """That of most of the weights."""
        return usual_dtype(self.parameters())

    @property
    def readout_layers(self) -> range:
        return range(1 if self.shared_readout else self.depth, self.depth + 1)

    def train(self, mode: bool = True) -> Self:
        """A frozen BatchNorm keeps its statistics too."""
        super().train(mode)
        for norm in frozen_norms(self):
            norm.eval()
        return self

    @abstractmethod
    def embed(self, inputs: Inputs) -> State:
        """Layer 0."""

    def block(self, layer: int, state: State) -> State:
        """From layer `layer - 1` to layer `layer`."""
        return replace(state, hidden=self.blocks[layer - 1](state.hidden), layer=layer)

    @abstractmethod
    def feature(self, state: State) -> Tensor:
        """What feeds the prediction, before any final norm.

        `[rows, width]`, or `[rows, tokens, width]` where each token makes a prediction of its own.
        """

    @_with_own_classifier
    def readout(self, state: State) -> Tensor:
        """Logits: pooling, the final norm and the head."""
        return self._through((*self.final_norms, *self.head), self.feature(state))

    def normed(self, state: State) -> State:
        """Each position, through the final norms."""
        return state.holding(self._through(self.final_norms, state.hidden.to(self.streams[1])))

    def _through(self, modules: Sequence[str], hidden: Tensor) -> Tensor:
        for name in modules:
            hidden = self.network.get_submodule(name)(hidden)
        return hidden

    @abstractmethod
    def own_output(self, inputs: Inputs) -> Tensor:
        """The logits of the library's own forward pass."""

    def check(self, example: Inputs, name: str) -> None:
        """Run at every load. It refuses the model by name, or leaves it in evaluation mode."""
        self.eval()
        with torch.no_grad():
            ours, theirs = self(example), self.own_output(example)
        if not theirs.isfinite().all():
            raise InputError(f"'{name}' gives an output that is not finite; check its weights")
        largest = float(theirs.abs().max())
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, rtol=1e-4, atol=1e-4 * largest):
            raise InputError(f"'{name}' is not supported: run block by block, it does not give its own output")

    def require(self, operation: Operation) -> None:
        """Refuse an operation that cannot be shown right on this model. A family's own file answers for all."""

    def mean(self, state: State) -> Tensor:
        """`[rows, width]`: the mean over positions, without padding, special tokens and prefix tokens."""
        if (content := state.context.get("content")) is None:
            return state.positions[:, self.prefix_tokens :].mean(dim=1)
        return state.positions.masked_fill(~content[..., None], 0).sum(dim=1) / content.sum(dim=1, keepdim=True)

    def pool(self, state: State, pooling: str) -> Tensor:
        """`pooling` is as in `run.cache`."""
        if pooling == "readout" and self.own_pooling is not None:
            return cast(Tensor, self.own_pooling(self.normed(state)))
        poolings: dict[str, Callable[[State], Tensor]] = {
            "readout": self.feature,
            "mean": self.mean,
            "first": lambda state: state.positions[:, 0],
            "last": State.last,
            "projected": self.readout,
        }
        return poolings[pooling](state)

    @contextlib.contextmanager
    def without_final_norm(self) -> Iterator[None]:
        """Within this, the readout gives features to the head as they are."""
        with contextlib.ExitStack() as hooks:
            for name in self.final_norms:
                norm = self.network.get_submodule(name)
                hooks.enter_context(norm.register_forward_hook(lambda _, given, own: given[0].to(own.dtype)))
            yield

    def separate_classifiers(self) -> None:
        """Give each layer but the last its own copy of the classifiers' weights. The rest of the head stays shared."""
        if not (linears := self.output_layers()):
            raise InputError("the model has no classifier that each layer could have a copy of; use another objective")
        self.inner_classifiers = nn.ModuleList(
            nn.ParameterList(linear.weight.detach().clone() for linear in linears) for _ in range(self.depth - 1)
        )

    @contextlib.contextmanager
    def classifiers_of(self, layer: int | None) -> Iterator[None]:
        """Within this, `network` holds this layer's classifiers."""
        if not self.inner_classifiers or layer == self.depth:
            yield
            return
        if not layer:
            raise ValueError(f"the model has a classifier for each of its layers, and the state's layer is {layer}")
        with contextlib.ExitStack() as restore:
            own = cast(nn.ParameterList, self.inner_classifiers[layer - 1])
            for linear, weight in zip(self.output_layers(), own, strict=True):
                restore.callback(setattr, linear, "weight", linear.weight)
                linear.weight = weight
            yield

    @property
    def linears(self) -> list[Any]:
        """The modules of `classifiers`."""
        return [self.network.get_submodule(name) for name in self.classifiers]

    def classifier_inputs(self, state: State) -> list[Tensor]:
        """What reaches each classifier: after pooling and any final norm."""
        read: dict[nn.Module, Tensor] = {}
        with contextlib.ExitStack() as hooks:
            for linear in self.linears:
                hooks.enter_context(linear.register_forward_pre_hook(lambda own, given: read.update({own: given[0]})))
            self.readout(state)
        return [read[linear].float() for linear in self.linears]

    def output_layers(self) -> list[nn.Linear]:
        """A language model has no classes, and its head is its classifier."""
        modules = (self.network.get_submodule(name) for name in self.classifiers or self.head)
        return [module for module in modules if isinstance(module, nn.Linear)]

    def weight_names(self) -> set[str]:
        """The names that a checkpoint of this network may use."""
        return set(self.network.state_dict())

    def load_weights(self, weights: StateDict) -> Mismatch:
        """Load what fits, and say what does not."""
        return load_by_name(self.network, weights)

    def name_outputs(self, classes: Sequence[str]) -> None:
        """Called when the classifiers' outputs have changed, for a library that keeps its own record of them."""

    def keep(self, layers: Sequence[int], check: Inputs | None = None) -> dict[str, Any]:
        """Drop all other blocks, in place, and take the last kept layer's classifiers. `layers` rise, from 1.

        Returns the `args` that build such a network. With `check`, a batch, the library's forward pass must afterwards
        give what those blocks gave before, in evaluation mode.
        """
        return pruning.keep(self, layers, check)

    def why_not_keep(self, layers: Sequence[int]) -> str | None:
        """What `keep` would refuse these layers for. It changes nothing, and touches no weights."""
        return pruning.why_not_keep(self, layers)

    def states(self, state: State, after: int = 0, until: int | None = None) -> Iterator[State]:
        """Given layer `after`, each later layer up to `until`, or the last."""
        for layer in range(after + 1, (self.depth if until is None else until) + 1):
            state = self.block(layer, state)
            yield state

    def advance(self, state: State, after: int = 0, until: int | None = None) -> State:
        """The last of `states`, or `state` itself if the range is empty."""
        for later in self.states(state, after, until):
            state = later
        return state

    def forward(self, inputs: Inputs) -> Tensor:
        return self.readout(self.advance(self.embed(inputs)))


def batch_norms(model: nn.Module) -> list[nn.modules.batchnorm._BatchNorm]:
    return [module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]


def frozen_norms(model: nn.Module) -> list[nn.Module]:
    return [norm for norm in batch_norms(model) if norm.weight is not None and not norm.weight.requires_grad]


def _at_layer_zero(embed: Callable[..., State]) -> Callable[..., Any]:
    return lambda model, inputs: replace(embed(model, inputs), layer=0)


def _at_its_layer(block: Callable[..., State]) -> Callable[..., Any]:
    return lambda model, layer, *given, **named: replace(block(model, layer, *given, **named), layer=layer)
