"""A layered model that borrows everything from the library's own forward pass.

`embed` runs that pass with stand-ins for the blocks, and records what each block was to be given: its mask, its rotary
inputs. `block` calls the real one with that. `readout` runs the pass again, with the state in the last block's place.
"""

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar, cast

import torch
from torch import Tensor, nn

from lamina.models.general.checks import check_layers, check_operation, refusing
from lamina.models.general.stack import find_blocks
from lamina.models.general.wiring import Call, Result, Wiring, hidden_of, survey, with_hidden
from lamina.models.layered import Inputs, LayeredModel, Operation, State
from lamina.models.precision import exactly
from lamina.models.state_dicts import is_under

Reads = Literal["each", "first", "last", "mean"]
_StandIns = dict[nn.Module, Callable[..., Any]]
_Method = TypeVar("_Method")


def _uncompiled(method: _Method) -> _Method:
    """A pass with stand-ins swaps modules' methods, which would make torch.compile start over each time."""
    return cast(_Method, torch.compiler.disable(method))


class Recording(dict[str, Tensor]):
    """A state's context, with what the forward pass made of it. Any changed copy is a plain dict, and is run anew."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.calls: dict[nn.Module, Call] = {}
        self.front: dict[nn.Module, Any] = {}
        """The outputs of the modules before the blocks."""
        self.past: Any = None
        """The KV cache that the calls hold, if any."""


class _RecordedError(Exception):
    """Ends a pass at its last block."""


class Traced(LayeredModel):
    wiring: Wiring
    reads: Reads = "mean"
    """The positions of a layer that the head reads."""
    title = ""
    """What a refusal calls it."""

    @abstractmethod
    def run(self, inputs: Inputs) -> Tensor:
        """The library's forward pass on a whole batch."""

    def own_output(self, inputs: Inputs) -> Tensor:
        return self.run(inputs)

    @property
    def stated_depth(self) -> int | None:
        return None

    @torch.no_grad()
    def learn(self, example: Inputs, title: str) -> None:
        """Work out from the example's last row what a family's file would state. Nothing here depends on weights."""
        self.title, one = title, {name: value[-1:] for name, value in example.items()}
        self.eval()
        with refusing(title, whole=True), torch.random.fork_rng([]), exactly(self):
            self.wiring = survey(self.network, find_blocks(self.network, self.stated_depth), lambda: self.run(one))
            self.shared_readout = len(set(self.wiring.shapes[1:])) == 1
            self.final_norms = [name for name in self.wiring.tail if self._is_final_norm(name)]
            self.adapter_sites = self._adapter_sites()
            self.adapt(one)

    @abstractmethod
    def adapt(self, one: Inputs) -> None:
        """Learn what is particular to the kind of input. May raise UnsupportedError."""

    def check(self, example: Inputs, name: str) -> None:
        self._example = example
        check_layers(self, example, name)

    def require(self, operation: Operation) -> None:
        check_operation(self, self._example, self.title, operation)

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return list(self._named_blocks().values())

    @property
    def block_names(self) -> Sequence[str]:
        return list(self._named_blocks())

    def context_of(self, inputs: Inputs) -> Mapping[str, Tensor]:
        """A state's context: all that `run` needs, and any masks over the positions."""
        return inputs

    def shown(self, hidden: Tensor, layer: int) -> Tensor:
        """From the library's layout to that of `State.hidden`."""
        return hidden

    def native(self, hidden: Tensor, layer: int) -> Tensor:
        """The inverse of `shown`."""
        return hidden

    def embed(self, inputs: Inputs) -> State:
        recording = self.record(self.context_of(inputs))
        return State(self.shown(recording.calls[self.blocks[0]].hidden, 0), recording)

    def block(self, layer: int, state: State, swap: tuple[Any, Any] | None = None) -> State:
        """`swap` is an argument that the block was recorded with, and what it gets instead."""
        name, block = list(self._named_blocks().items())[layer - 1]
        recording, hidden = self.recording_of(state, block), self.native(state.hidden, layer - 1)
        for module in (*map(self.network.get_submodule, self.wiring.before.get(name, ())), block):
            call = recording.calls[module]
            hidden = hidden_of((call.swapping(*swap) if swap else call).on(module, hidden))
        return State(self.shown(hidden, layer), recording)

    def feature(self, state: State) -> Tensor:
        if self.reads == "each":
            return state.hidden
        if self.reads == "first":
            return state.hidden[:, 0]
        return state.last() if self.reads == "last" else self.mean(state)

    def readout(self, state: State) -> Tensor:
        recording = self.recording_of(state, self.blocks[-1])
        known: _StandIns = {module: functools.partial(_constant, out) for module, out in recording.front.items()}
        return self.finish(recording, self.native(state.hidden, self.depth), known)

    @_uncompiled
    def record(self, inputs: Inputs, run: Callable[[Inputs], Any] | None = None) -> Recording:
        recording, steps = Recording(inputs), self._steps()
        first, last = next(iter(steps)), next(reversed(steps))
        own, led = first.forward, []

        def stand_in(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            call = recording.calls[module] = Call(args, kwargs)
            if module is last:
                raise _RecordedError
            if module is first and self.wiring.first_leads:
                led.append(own(*args, **kwargs))
            return with_hidden(led[0], call.hidden) if led else _passed_on(steps[module], *args, **kwargs)

        with contextlib.ExitStack() as hooks, standing_in({one: functools.partial(stand_in, one) for one in steps}):
            for module in map(self.network.get_submodule, self.wiring.front):
                hooks.enter_context(
                    module.register_forward_hook(lambda one, _, out: recording.front.update({one: out}))
                )
            with contextlib.suppress(_RecordedError):
                (run or self.run)(inputs)
        return recording

    @_uncompiled
    def finish(self, inputs: Inputs, hidden: Tensor, front: _StandIns) -> Tensor:
        """The library's output, had its last block given `hidden`."""
        steps = self._steps()
        stand_ins: _StandIns = {module: functools.partial(_passed_on, result) for module, result in steps.items()}
        last = next(reversed(steps))
        with standing_in(front | stand_ins | {last: functools.partial(_constant, steps[last].holding(hidden))}):
            return self.run(inputs)

    def recording_of(self, state: State, block: nn.Module) -> Recording:
        known = isinstance(state.context, Recording) and block in state.context.calls
        return state.context if known else self.record(state.context)  # type: ignore[return-value]

    def _named_blocks(self) -> dict[str, nn.Module]:
        lists = ((name, self.network.get_submodule(name)) for name in self.wiring.lists)
        children = ((f"{name}.{key}", child) for name, holder in lists for key, child in holder.named_children())
        return {name: child for name, child in children if name not in self.wiring.lone}

    def _steps(self) -> dict[nn.Module, Result]:
        """The blocks and what lies between them, in order."""
        wiring = self.wiring
        steps: dict[nn.Module, Result] = {}
        for name, block in self._named_blocks().items():
            steps |= {self.network.get_submodule(one): wiring.results[one] for one in wiring.before.get(name, ())}
            steps[block] = wiring.results[name]
        return steps

    def _is_final_norm(self, name: str) -> bool:
        of_head = is_under(name, self.head) or any(is_under(head, [name]) for head in self.head)
        return "Norm" in type(self.network.get_submodule(name)).__name__ and not of_head

    def _adapter_sites(self) -> Sequence[str]:
        """The last linear layers of the attention and of the feed-forward, if every block has the same two."""
        linears, parts = self.wiring.linears, [dict(block.named_modules()) for block in self.blocks]
        sites = [name for name in linears if "att" in name.lower()][-1:] + list(linears[-1:])
        plain = all(set(sites) <= set(named) and not any("expert" in name for name in named) for named in parts)
        return sites if plain and self.shared_readout and len(set(sites)) == 2 else ()


@contextlib.contextmanager
def standing_in(stand_ins: _StandIns, *, hooked: bool = False) -> Iterator[None]:
    """Unless `hooked`, a module's hooks do not run, since it does not either.

    A module may have either attribute already: from `Module.compile`, or once accelerate has placed it on a device.
    """
    slot = "forward" if hooked else "_compiled_call_impl"
    own = {module: vars(module).get(slot) for module in stand_ins}
    for module, stand_in in stand_ins.items():
        vars(module)[slot] = stand_in
    try:
        yield
    finally:
        for module, call in own.items():
            if call:
                vars(module)[slot] = call
            else:
                del vars(module)[slot]


def _passed_on(result: Result, *args: Any, **kwargs: Any) -> Any:
    hidden = Call(args, kwargs).hidden
    return result.holding(hidden if result.shape is None else hidden.new_zeros(len(hidden), *result.shape))


def _constant(value: Any, *_: Any, **__: Any) -> Any:
    return value
