"""Showing that a model, taken apart, gives what its library gives. What cannot be shown is refused by name."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lamina.errors import InputError
from lamina.models.general.wiring import Call, UnsupportedError, hidden_of, with_hidden
from lamina.models.layered import Inputs, Operation, State

if TYPE_CHECKING:
    from lamina.models.general.traced import Traced

_Change = Callable[[Tensor, Tensor], Tensor]
"""From a block's input and output, what it is to give instead."""


@contextlib.contextmanager
def refusing(name: str, operation: Operation | None = None, *, whole: bool = False) -> Iterator[None]:
    """With `whole`, it is the library's own pass that runs."""
    refusal = f"'{name}' is not supported" + (f" for {operation}" if operation else "")
    cure = "leave this run out of that" if operation else "write a family of your own for it"
    try:
        yield
    except (InputError, MemoryError, torch.OutOfMemoryError):
        raise
    except UnsupportedError as error:
        raise InputError(f"{refusal}: {error}; {cure}") from None
    except Exception as error:  # A library's code may fail in any way on what it was not written for.
        problem = "it cannot run on its input" if whole else "its blocks need more than each other's output"
        cure = f"check `args` and `preprocess`, or {cure}" if whole else cure
        raise InputError(f"{refusal}: {problem} ({type(error).__name__}: {error}); {cure}") from error


def agree(ours: Tensor, theirs: Tensor) -> bool:
    """Each position is judged against its own size, so that a few huge ones hide nothing. -inf may mask a logit."""
    tolerance = max(1e-3, 8 * torch.finfo(theirs.dtype).eps)
    ours, theirs = (value.float().nan_to_num(torch.nan, neginf=0).to("cpu") for value in (ours, theirs))
    sizes = theirs.norm(dim=-1)
    if ours.shape != theirs.shape:
        return False
    return bool(((ours - theirs).norm(dim=-1) <= tolerance * (sizes + sizes.median())).all())


def expect(ours: Tensor, theirs: Tensor, problem: str) -> None:
    if not agree(ours, theirs):
        raise UnsupportedError(problem)


@torch.no_grad()
def check_layers(model: "Traced", example: Inputs, name: str) -> None:
    """Every layer and the output are the library's own, and a row's are the same alone and in a padded batch."""
    model.eval()
    with refusing(name):
        states = _states(model, example)
        logits, depth = model.readout(states[-1]), model.depth
        padded = "mask" in states[0].context
        row = _row(example, 0) if padded else example
        with _outputs(model) as theirs:
            own = model.own_output(row)
        if not all(value.isfinite().all() for value in theirs) or own.isnan().any() or own.isposinf().any():
            raise InputError(f"'{name}' gives an output that is not finite; check its weights")
        alone = _states(model, row) if padded else states
        for layer, state in enumerate(alone, start=1):
            hidden = model.native(state.hidden, layer)
            expect(hidden, theirs[layer - 1], f"run block by block, its layer {layer} is not its own")
        expect(model.readout(alone[-1]), own, "run block by block, it does not give its own output")
        causal = model.reads == "each" and not model.classifiers
        padding = "its tokens read those after them" if causal else "padding changes a row's features"
        for one, together in zip(alone, states, strict=True):
            expect(_within(together.positions, one.positions), one.positions, padding)
        expect(_within(logits, own), own, padding)
        if model.shared_readout and depth > 1:
            given = model.native(alone[0].hidden, 1)
            with _outputs(model, {depth: lambda _, __: given}), model.classifiers_of(1):
                own = model.own_output(row)
            expect(model.readout(alone[0]), own, "its head does not read the last layer alone")


def check_operation(model: "Traced", example: Inputs, name: str, operation: Operation) -> None:
    device, was_training = next(model.parameters()).device, model.training
    inputs = {key: value.to(device) for key, value in example.items()}
    with refusing(name, operation), torch.no_grad():
        model.eval()
        if operation != "training":
            _independence(model, _row(inputs, -1))
        _CHECKS[operation](model, inputs)
    model.train(was_training)


def _independence(model: "Traced", row: Inputs) -> None:
    """A block gives the same when none below it has run, and when it runs a second time."""
    fresh = model.embed(row)
    states = [fresh, *_states(model, row)]
    for layer in [*range(model.depth, 0, -1)] * 2:
        again = model.block(layer, fresh.holding(states[layer - 1].hidden.clone()))
        expect(again.positions, states[layer].positions, f"its block {layer} reads what other blocks leave behind")


def _skipping(model: "Traced", inputs: Inputs) -> None:
    row = _row(inputs, -1)
    states = [model.embed(row), *_states(model, row)]
    plain = [
        layer
        for layer, name in enumerate(model.block_names, start=1)
        if name not in model.wiring.before and states[layer - 1].hidden.shape == states[layer].hidden.shape
    ]
    for layer in {*plain[:1], *plain[len(plain) // 2 :][:1]}:
        with _outputs(model, {layer: lambda given, _: given}):
            own = model.own_output(row)
        ours = model.readout(model.advance(states[layer - 1], after=layer))
        expect(ours, own, f"its later blocks need more of block {layer} than its output")


def _stitching(model: "Traced", inputs: Inputs) -> None:
    """The top must see nothing of its input but the layer that it is given."""
    row = _row(inputs, -1)
    other = {
        key: value if value.dtype == torch.bool or key == "segments" else value.flip(-1) for key, value in row.items()
    }
    own, theirs = (model.advance(model.embed(one), until=1) for one in (row, other))
    ours = model.readout(model.advance(own.holding(theirs.hidden), after=1))
    expect(ours, model(other), "its later blocks read the input beside the layer below")
    if not model.shared_readout and any(state.hidden.ndim != 4 for state in _states(model, row)):
        raise UnsupportedError("its stages' tokens do not form maps of the image")


def _exits(model: "Traced", inputs: Inputs) -> None:
    state = model.advance(model.embed(inputs), until=1)
    ours = model.readout(model.advance(state.rows(torch.tensor([0], device=state.hidden.device)), after=1))
    own = model.own_output(_row(inputs, 0))
    expect(_within(ours, own), own, "a row changes when others leave its batch")


def _training(model: "Traced", inputs: Inputs) -> None:
    """Every weight gets the gradient that the library's own pass gives it."""
    row, weights = _row(inputs, -1), [weight for weight in model.network.parameters() if weight.requires_grad]

    def sizes(forward: Callable[[Inputs], Tensor]) -> Tensor:
        with torch.enable_grad():
            logits = forward(row).float().nan_to_num(neginf=0)
            gradients = torch.autograd.grad(logits.flatten().cos().sum(), weights, materialize_grads=True)
        return torch.stack([gradient.float().norm().cpu() for gradient in gradients])[:, None].to(weights[0].dtype)

    expect(sizes(model), sizes(model.own_output), "block by block, its weights get other gradients")


def _generation(model: Any, inputs: Inputs) -> None:
    """Tokens that are given a few at a time, and layers that catch up later, give what the whole text gives."""
    from transformers import DynamicCache

    tokens, cache = _row(inputs, -1)["tokens"].repeat(1, 2), DynamicCache()
    places = torch.arange(tokens.shape[1], device=tokens.device)[None]
    parts = (places[:, :2], places[:, 2:3], places[:, 3:])
    states = [model.embed({"tokens": tokens[:, part[0]], "places": part}) for part in parts]
    for layer in range(1, model.depth + 1):
        states = [model.cached_block(layer, state, cache) for state in states]
    ours = torch.cat([model.readout(state) for state in states], dim=1)
    expect(ours, model.own_output({"tokens": tokens}), "its blocks keep more than keys and values between tokens")


_CHECKS: dict[Operation, Callable[["Traced", Inputs], None]] = {
    "skipping": _skipping,
    "stitching": _stitching,
    "exits": _exits,
    "training": _training,
    "generation": _generation,
}


def _states(model: "Traced", inputs: Inputs) -> list[State]:
    """Layers 1 to L. Copied, since a block may work in place."""
    return [state.holding(state.hidden.clone()) for state in model.states(model.embed(inputs))]


def _row(inputs: Inputs, row: int) -> Inputs:
    """Without its padding."""
    one = {key: value[[row]] for key, value in inputs.items()}
    if "mask" not in one:
        return one
    whole, length = one["mask"].shape[1], int(one["mask"].sum())
    return {key: value[:, :length] if value.shape[1:2] == (whole,) else value for key, value in one.items()}


def _within(batch: Tensor, first: Tensor) -> Tensor:
    """The batch's first row, without its padding."""
    return batch[tuple(slice(size) for size in first.shape)]


@contextlib.contextmanager
def _outputs(model: "Traced", changes: dict[int, _Change] | None = None) -> Iterator[list[Tensor]]:
    """Collects the blocks' outputs in the library's own pass, after `changes` by layer."""
    found: list[Tensor] = []

    def hook(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        change = (changes or {}).get(len(found) + 1, lambda _, own: own)
        hidden = change(Call(args, kwargs).hidden, hidden_of(output))
        found.append(hidden.clone())
        return with_hidden(output, hidden)

    with contextlib.ExitStack() as hooks:
        for block in model.blocks:
            hooks.enter_context(block.register_forward_hook(hook, with_kwargs=True))
        yield found
