"""A trial on the first batch, which shows what the modules give: in what order, how often, and along which axes."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from lamina.capturing.batches import Batch, tensors_in
from lamina.capturing.channels import Channels
from lamina.capturing.choice import modules_of
from lamina.errors import InputError

Call = tuple[nn.Module, int]
"""A module, and how often the pass has called it before."""


@dataclass(frozen=True)
class Layer:
    name: str
    samples: int | None
    """The axis of its output that holds the samples, or None if none does."""
    channels: int | None


@dataclass(frozen=True)
class Survey:
    layers: dict[Call, Layer]
    calls: Counter[nn.Module]
    samples: int
    """The axis of the input that holds the samples."""


def watch(
    model: nn.Module, batch: Batch, modules: Iterable[nn.Module], see: Callable[[Call, Any], None]
) -> Counter[nn.Module]:
    """Run the model, and show each output of `modules` to `see` before anything can write to it."""
    calls: Counter[nn.Module] = Counter()

    def hook(module: nn.Module, _: Any, output: Any) -> None:
        see((module, calls[module]), output)
        calls[module] += 1

    with contextlib.ExitStack() as hooks:
        for module in dict.fromkeys(modules):
            hooks.enter_context(module.register_forward_hook(hook))
        model(*batch.args, **batch.kwargs)
    return calls


@contextlib.contextmanager
def before(modules: Iterable[nn.Module], see: Callable[[tuple[Any, ...], dict[str, Any]], None]) -> Iterator[None]:
    """Within this, `see` gets the arguments of each call of `modules`."""
    with contextlib.ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(lambda _, *given: see(*given), with_kwargs=True))
        yield


def hidden_in(output: Any, name: str) -> Tensor:
    """A block's first result is its hidden state."""
    first = output[0] if type(output) in (list, tuple) and output else output
    if isinstance(first, PackedSequence) or not (found := tensors_in(output)):
        raise InputError(f"'{name}' gives a {type(first).__name__}, and no plain tensor; choose other `layers`")
    return found[0]


def survey(model: nn.Module, batch: Batch, names: Sequence[str], *, found: bool) -> Survey:
    """Layers that lamina `found` come in the order of the pass, without those that it leaves out."""
    modules = modules_of(model)
    chosen = {modules[name]: name for name in reversed(names)}
    channels = Channels()
    trial = _Trial(model, batch, chosen, channels)
    idle = [name for name in names if not trial.calls[modules[name]]]
    if idle and (not found or idle == names):
        raise InputError(f"the model's forward does not call '{idle[0]}'; choose other `layers`")
    axis, rows = _sample_axis(model, batch, trial)
    wanted = _named_calls(names, modules, trial.calls)
    axes = {call: _fitting(trial.shapes[call], rows) for call in wanted}
    if any(len(fitting) > 1 for fitting in axes.values()):
        # There are as many samples as tokens or channels. With one more sample, only their axis grows.
        grown = _Trial(model, _resized(batch, axis, rows + 1), chosen).shapes
        axes = {call: [at for at in axes[call] if grown[call][at] == rows + 1] for call in wanted}
    layers = {
        call: Layer(
            wanted[call],
            axes[call][0] if len(axes[call]) == 1 else None,
            trial.channels[call] or channels.usual(len(trial.shapes[call])),
        )
        for call in (trial.shapes if found else wanted)
        if call in wanted
    }
    return Survey(layers, trial.calls, axis)


class _Trial:
    def __init__(self, model: nn.Module, batch: Batch, chosen: Mapping[nn.Module, str], follow: Channels | None = None):
        self.shapes: dict[Call, torch.Size] = {}
        self.channels: dict[Call, int | None] = {}
        self.sequences: list[int] = []
        """The number of sequences in each call of a module with `batch_first=False`."""

        def see(call: Call, output: Any) -> None:
            hidden = hidden_in(output, chosen[call[0]])
            self.shapes[call], self.channels[call] = hidden.shape, follow.of(hidden) if follow else None

        def count(*given: Any) -> None:
            self.sequences += [first.shape[1] for first in tensors_in(given)[:1] if first.ndim == 3]

        tokens_first = [module for module in model.modules() if getattr(module, "batch_first", True) is False]
        with before(tokens_first, count), follow or contextlib.nullcontext():
            self.calls = watch(model, batch.changed(torch.clone), chosen, see)


def _sample_axis(model: nn.Module, batch: Batch, trial: _Trial) -> tuple[int, int]:
    """The input's axis of samples, and its length. It is 0, unless `batch_first=False` modules show that it is 1."""
    shape = batch.main.shape
    if len(shape) not in (2, 3) or trial.sequences[:1] != [shape[1]]:
        return 0, shape[0]
    if shape[0] == shape[1]:
        # Try a shorter first axis: a longer one might overrun a table of positions.
        other = _resized(batch, 0, shape[0] - 1 or 2)
        with contextlib.suppress(RuntimeError, AssertionError, IndexError):
            if _Trial(model, other, {}).sequences[0] != shape[0]:
                return 0, shape[0]
    return 1, shape[1]


def _resized(batch: Batch, axis: int, count: int) -> Batch:
    rows = batch.main.shape[axis]
    # torch's masks of padding have the samples first even if nothing else has, and its other masks have none.
    axes = {id(value): 0 for key, value in batch.named.items() if key.endswith("padding_mask")}
    square = {id(batch.named[key]) for key in ("src_mask", "tgt_mask", "attn_mask") if key in batch.named}

    def resize(tensor: Tensor) -> Tensor:
        own = axes.get(id(tensor), axis)
        if id(tensor) in square or tensor.shape[own : own + 1] != (rows,):
            return tensor
        return tensor.index_select(own, torch.arange(count, device=tensor.device) % rows)

    return batch.changed(resize)


def _fitting(shape: torch.Size, rows: int) -> list[int]:
    return [axis for axis in ((0, 1) if len(shape) == 3 else (0,)) if len(shape) > 1 and shape[axis] == rows]


def _named_calls(names: Sequence[str], modules: Mapping[str, nn.Module], calls: Counter[nn.Module]) -> dict[Call, str]:
    """A module that is called twice gives `name#1` and `name#2`, unless it has a name for each call."""
    named: dict[Call, str] = {}
    for name in names:
        module = modules[name]
        places = [place for place, other in modules.items() if other is module]
        if len(places) == calls[module]:
            named[module, places.index(name)] = name
        else:
            for turn in range(calls[module]):
                named.setdefault((module, turn), f"{name}#{turn + 1}" if calls[module] > 1 else name)
    return named
