"""Dropping blocks, so that what is left is a network that its library can build from a configuration.

The library builds the whole network and the shorter one without weights. Each kept block must be built alike in both,
apart from its number, and what then differs between the two is changed in the real network.
"""

import contextlib
import copy
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from lamina.errors import InputError
from lamina.models.layer_settings import Settings, guesses
from lamina.models.precision import exactly

if TYPE_CHECKING:
    from lamina.models.layered import Inputs, LayeredModel

_BOOKKEEPING = re.compile(r"(layer|block)_?(idx|id|index|num|number)$|^n_layer$|_layers$|_types$|drop")
"""Attributes that may follow a block's place, since they do not change what it computes."""
_ABSENT = object()


@dataclass(frozen=True)
class _Plan:
    stack: str
    """The name of the list of blocks."""
    args: Settings
    before: Any = None
    after: Any = None
    """Both without weights; None for a network with no configuration."""


def why_not_keep(model: "LayeredModel", layers: Sequence[int]) -> str | None:
    try:
        _plan(model, layers)
    except InputError as error:
        return str(error)
    return None


@torch.no_grad()
def keep(model: "LayeredModel", layers: Sequence[int], check: "Inputs | None") -> Settings:
    layers, plan = list(layers), _plan(model, layers)
    if check is not None:
        with exactly(model):
            state = functools.reduce(lambda state, layer: model.block(layer, state), layers, model.embed(check))
            expected = model.readout(state)
    args = (plan.args if plan else {}) | _take_classifiers(model, layers[-1])
    if plan:
        stack = model.network.get_submodule(plan.stack)
        first = stack[0]
        for place in reversed(range(len(stack))):
            if place + 1 not in layers:
                del stack[place]
        if plan.after is not None:
            _follow(model.network, plan, layers, first)
        own = model.adapters
        model.adapters = nn.ModuleDict(
            {str(new): own[str(old)] for new, old in enumerate(layers, 1) if str(old) in own}
        )
    with exactly(model):
        if check is not None and not same_logits(model.own_output(check), expected):
            raise InputError(_refusal(model, layers, "in their new places they compute something else"))
    model.cut_args = model.cut_args | args
    return args


def same_logits(found: torch.Tensor, expected: torch.Tensor, share: float = 1e-4) -> bool:
    """Up to a share of the largest, or the rounding of their type."""
    share = max(share, 4 * torch.finfo(expected.dtype).eps)
    found, expected = found.float().cpu(), expected.float().cpu()
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    return found.shape == expected.shape and torch.allclose(found, expected, rtol=share, atol=share * max(scale, 1e-2))


def _take_classifiers(model: "LayeredModel", layer: int) -> Settings:
    args: Settings = {}
    if model.inner_classifiers and layer < model.depth:
        own: Any = model.inner_classifiers[layer - 1]
        for linear, weight in zip(model.output_layers(), own, strict=True):
            linear.weight = weight
        if not model.classifiers and hasattr(model.network, "config"):
            # This layer's head is not the embedding, and loading must not make it so.
            model.network.config.tie_word_embeddings, model.network.all_tied_weights_keys = False, {}
            args = {"tie_word_embeddings": False}
    model.inner_classifiers = nn.ModuleList()
    return args


def _plan(model: "LayeredModel", layers: Sequence[int]) -> _Plan | None:
    """None if no block goes."""
    blocks, places = list(model.blocks), [layer - 1 for layer in layers]
    if not places or places != sorted(set(places)) or places[0] < 0 or places[-1] >= len(blocks):
        raise InputError(f"the blocks to keep must rise from 1 to at most {len(blocks)}, and they are {list(layers)}")
    if len(places) == len(blocks):
        return None
    lists = (name for name, part in model.network.named_modules() if list(part.children()) == blocks)
    if not model.shared_readout or (stack := next(lists, None)) is None:
        raise InputError(_refusal(model, layers, "its blocks are not one list of the same width"))
    if hasattr(model.network, "config"):
        return _configured(model, stack, places)
    for new, old in enumerate(places):
        if part := _difference(blocks[old], blocks[new]):
            raise InputError(_refusal(model, layers, f"block {old + 1} would get another {part} in place {new + 1}"))
    if hasattr(model.network, "pretrained_cfg") and not _timm_builds(model.network, stack, len(places)):
        raise InputError(_refusal(model, layers, "timm has no `depth` by which to build it with fewer"))
    return _Plan(stack, {"depth": len(places)})


def _timm_builds(network: Any, stack: str, depth: int) -> bool:
    import timm

    args = timm.models.get_model_args(network, {"depth": depth})
    with contextlib.suppress(TypeError), torch.random.fork_rng(devices=[]), torch.device("meta"):
        return len(timm.create_model(network.pretrained_cfg["architecture"], **args).get_submodule(stack)) == depth
    return False


def _configured(model: "LayeredModel", stack: str, places: list[int]) -> _Plan:
    network, problem = model.network, None
    owners = (network.get_submodule(stack.rsplit(".", up)[0]) for up in range(1, stack.count(".") + 1))
    nearest = next((owner.config for owner in owners if hasattr(owner, "config")), network.config)
    whole = network.config.to_dict()
    before = _skeleton(network, whole)
    for path in _paths(network.config, type(nearest)):
        for changes in guesses(functools.reduce(dict.__getitem__, path, whole), model.depth, places):
            settings = copy.deepcopy(whole)
            functools.reduce(dict.__getitem__, path, settings).update(changes)
            try:
                after = _skeleton(network, settings)
            except Exception:  # The library's validators share no narrower class.
                continue
            if len(after.get_submodule(stack)) != len(places):
                continue
            if (obstacle := _obstacle(before, after, stack, places)) is None:
                args = functools.reduce(lambda inner, key: {key: inner}, reversed(path), changes)
                return _Plan(stack, args, before, after)
            problem = problem or obstacle
    layers = [place + 1 for place in places]
    raise InputError(_refusal(model, layers, problem or "its configuration cannot describe them"))


def _paths(config: Any, kind: type) -> Iterator[tuple[str, ...]]:
    """To each part of the configuration that is of this kind."""
    if type(config) is kind:
        yield ()
    for key, inner in vars(config).items():
        if hasattr(inner, "sub_configs"):
            yield from ((key, *path) for path in _paths(inner, kind))


def _skeleton(network: Any, settings: Settings) -> Any:
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        return type(network)(type(network.config).from_dict(copy.deepcopy(settings)))


def _obstacle(before: Any, after: Any, stack: str, places: list[int]) -> str | None:
    old_blocks, new_blocks = before.get_submodule(stack), after.get_submodule(stack)
    for new, old in enumerate(places):
        block = old_blocks[old]
        if new == 0 < old:
            block = _with_position_bias(copy.deepcopy(block), old_blocks[0])
        if part := _difference(block, new_blocks[new]):
            return f"block {old + 1} would get another {part} in place {new + 1}"
    old_rest, new_rest = (
        {(name, value.shape) for name, value in one.state_dict().items() if not name.startswith(f"{stack}.")}
        for one in (before, after)
    )
    return f"its {min(changed)[0]} depends on the blocks" if (changed := old_rest ^ new_rest) else None


def _with_position_bias(block: nn.Module, first: nn.Module) -> nn.Module:
    """Some first blocks hold the table of position biases that all blocks use. It passes to the new first."""
    own = dict(block.named_modules())
    for name, table in first.named_modules():
        holder = name.rpartition(".")[0]
        if isinstance(table, nn.Embedding) and name not in own and holder in own:
            own[holder].add_module(name.rpartition(".")[2], table)
            vars(own[holder]).update({key: True for key in vars(own[holder]) if re.fullmatch("has_rel.*_bias", key)})
    return block


def _difference(old: nn.Module, new: nn.Module) -> str | None:
    """The name of something that makes two blocks compute differently from the same weights."""
    ours, theirs = _description(old), _description(new)
    return next((f"`{name}`" for name in ours | theirs if ours.get(name, _ABSENT) != theirs.get(name, _ABSENT)), None)


def _description(block: nn.Module) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, part in block.named_modules():
        if "drop" not in name:
            found[name or "class"] = type(part)
            attributes = {key: value for key, value in _plain(part).items() if not _BOOKKEEPING.search(key)}
            if _scales_by_place(part):
                del attributes["scaling"]
            found |= {f"{name}.{key}".lstrip("."): value for key, value in attributes.items()}
    return found | {name: value.shape for name, value in block.state_dict().items()}


def _plain(holder: Any) -> dict[str, Any]:
    """The attributes that are numbers, texts or collections of them."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, list | tuple | set | dict):
            return all(map(is_plain, value.values() if isinstance(value, dict) else value))
        return value is None or isinstance(value, int | float | str)

    return {
        key: value for key, value in vars(holder).items() if key[0] != "_" and key != "training" and is_plain(value)
    }


def _scales_by_place(part: nn.Module) -> bool:
    return bool(getattr(part, "scale_attn_by_inverse_layer_idx", False)) and hasattr(part, "scaling")


def _follow(network: Any, plan: _Plan, layers: list[int], first: nn.Module) -> None:
    """Give the real network, which holds only the kept blocks by now, what differs between the two without weights."""
    if layers[0] > 1:
        _with_position_bias(network.get_submodule(plan.stack)[0], first)
    stack = plan.before.get_submodule(plan.stack)
    plan.before.set_submodule(plan.stack, nn.ModuleList(stack[layer - 1] for layer in layers))
    olds, news = dict(plan.before.named_modules()), dict(plan.after.named_modules())
    for name, part in network.named_modules():
        if name not in olds or name not in news:
            continue
        old, new = olds[name], news[name]
        if _scales_by_place(part):
            # The queries take over the factor that came from the block's place. Another model may share their memory.
            for parameter in part.c_attn.parameters():
                parameter.data = parameter.data.clone()
                parameter[..., : part.split_size] *= old.scaling / new.scaling
        if "drop" not in name:
            _change(part, _plain(old), _plain(new))
        if hasattr(getattr(new, "config", None), "sub_configs"):
            _change_config(part.config, old.config, new.config)


def _change_config(config: Any, old: Any, new: Any) -> None:
    for key, inner in vars(new).items():
        if hasattr(inner, "sub_configs"):
            _change_config(getattr(config, key), getattr(old, key), inner)
    _change(config, *({k: v for k, v in vars(one).items() if not hasattr(v, "sub_configs")} for one in (old, new)))


def _change(holder: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
    vars(holder).update({key: value for key, value in new.items() if old.get(key, _ABSENT) != value})
    for key in old.keys() - new.keys():
        vars(holder).pop(key, None)


def _refusal(model: "LayeredModel", layers: Sequence[int], problem: str) -> str:
    blocks = ", ".join(map(str, layers))
    return f"{type(model.network).__name__} cannot keep only the blocks {blocks}: {problem}; keep other blocks"
