"""Merging a PEFT adapter, such as LoRA, into its base. What follows sees an ordinary model."""

import re
import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from lamina.errors import InputError
from lamina.models.head import outputs_for
from lamina.models.layered import LayeredModel
from lamina.models.network import Blueprint, Network
from lamina.models.precision import exactly
from lamina.models.state_dicts import Mismatch, StateDict, is_under
from lamina.models.weight_names import Found, plain, settled
from lamina.study.labels import is_placeholder, output_names
from lamina.study.places import ADAPTER_CONFIG, Place

_PEFT = "base_model.model."
_COPY = re.compile(r"\.modules_to_save\.[^.]+(?=\.)")
_TUNER = re.compile(r"\.(lora|ia3|hada|lokr|oft|boft|vera|fourierft|hra)_\w+(\.|$)")


def split_wrapped(tensors: StateDict) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The state dict of a model that peft has wrapped: its base's weights, if it holds them, and its adapter's."""
    layers = tuple({name.partition(".base_layer.")[0] + "." for name in tensors if ".base_layer." in name})
    if not layers:
        return ({}, dict(tensors)) if any(map(_TUNER.search, tensors)) else (dict(tensors), {})
    base, adapter = {}, {}
    for name, value in tensors.items():
        if _COPY.search(name) or (name.startswith(layers) and ".base_layer." not in name):
            adapter[name] = value
        if _COPY.search(name) or (name not in adapter and ".original_module." not in name):
            base[_COPY.sub("", name).replace(".base_layer.", ".")] = value
    return base, adapter


def merge_adapter(network: Network, blueprint: Blueprint, place: Place, tensors: StateDict) -> Network:
    """`place` holds the adapter's settings."""
    import peft

    kind = (place.settings(ADAPTER_CONFIG) or {}).get("peft_type", "unknown")
    try:
        with warnings.catch_warnings():
            # They are about training, and whatever matters here is checked below.
            warnings.filterwarnings("ignore", module="peft")
            config = peft.PeftConfig.from_pretrained(place.name, **place.options)
            if config.is_prompt_learning or config.is_adaption_prompt:
                raise NotImplementedError("it adds tokens to the input, and changes no weight")
            return _merged(network, blueprint, place, config, tensors)
    except InputError:
        raise
    except NotImplementedError as error:
        cure = "use one that can, such as LoRA or IA3, or set `adapter: false` for the base alone"
        raise InputError(f"the {kind} adapter in '{place}' cannot be merged into its base ({error}); {cure}") from None
    except (OSError, ValueError, TypeError, LookupError, RuntimeError, AttributeError) as error:
        problem = f"the {kind} adapter in '{place}' does not fit '{blueprint.name}' ({str(error)[:300]})"
        raise InputError(
            f"{problem}; name the model that it was trained on under `hf`, and it under `adapter`"
        ) from None


@torch.no_grad()
def _merged(network: Network, blueprint: Blueprint, place: Place, config: Any, given: StateDict) -> Network:
    import peft

    model, net = network.model.eval(), network.model.network
    host, tensors = _in_place(model, config, given)
    whole = {name.replace(".base_layer.", "."): value for name, value in tensors.items()} if host is net else {}
    network = _with_vocabulary(network, host, tensors)
    network = _with_head(network, blueprint, place, config, whole)
    if config.task_type == "SEQ_CLS" and not config.modules_to_save:
        # Early releases of peft saved these heads without listing them.
        config.modules_to_save = [name for name in ("classifier", "score") if any(is_under(n, [name]) for n in whole)]
    elif config.modules_to_save:
        config.modules_to_save = [part for part in config.modules_to_save if any(f"{part}." in n for n in tensors)]
    frozen = {name for name, parameter in net.named_parameters() if not parameter.requires_grad}
    wrapped = peft.PeftModel(host, config).eval()
    report = peft.set_peft_model_state_dict(wrapped, {_named(name): value for name, value in tensors.items()})
    within = "" if host is net else f"{net.base_model_prefix}."
    layers = {name for name, part in host.named_modules() if isinstance(part, peft.tuners.tuners_utils.BaseTunerLayer)}
    empty = [within + layer for layer in layers if not any(is_under(name, [layer]) for name in tensors)]
    halves = [name.removeprefix(_PEFT) for name in report.missing_keys if ".lora_" in name]
    missing = [name for name in (*empty, *(within + name for name in halves)) if not is_under(name, model.head)]
    unexpected = [name.removeprefix(_PEFT) for name in report.unexpected_keys]
    if lost := settled(Mismatch(missing, unexpected), Found({}, {}), model, blueprint, headless=True):
        raise ValueError(f"of its weights, {lost}")
    _untie(net)
    example = network.example()
    with exactly(model):
        before = model.own_output(example)
    wrapped.merge_and_unload()
    with exactly(model):
        after = model.own_output(example)
    # The merged weights are rounded to the model's precision.
    share = max(1e-3, 4 * torch.finfo(model.dtype).eps)
    if not torch.allclose(after, before, rtol=share, atol=share * float(before.abs().max())):
        raise NotImplementedError("merged, it gives another output")
    if getattr(getattr(net, "config", None), "tie_word_embeddings", None) is False:
        net.all_tied_weights_keys = {}
    for name, parameter in net.named_parameters():
        parameter.requires_grad_(name not in frozen)
    return replace(network, note=f"{network.note} A {config.peft_type.value} adapter is merged in.".strip())


def _named(name: str) -> str:
    """As peft saves it. What several layers share, as in VeRA, lies outside the model."""
    return name if name.startswith("base_model.") else _PEFT + name


def _in_place(model: LayeredModel, config: Any, given: StateDict) -> tuple[Any, dict[str, Tensor]]:
    """The module that the adapter was made on, which may be the body alone, and its tensors by that module's names."""
    net = model.network
    tensors = {_COPY.sub("", plain(name)): value for name, value in given.items() if ".original_module." not in name}
    tensors = {re.sub(r"\.default(?=\.|$)", "", name.rpartition(_PEFT)[2]): value for name, value in tensors.items()}
    if not hasattr(net, "base_model"):
        return net, tensors
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming

    host = net if any(is_under(name, [net.base_model_prefix, *model.head]) for name in tensors) else net.base_model
    # Earlier releases of transformers gave some modules other names.
    renamed = tensors
    for rule in get_model_conversion_mapping(host):
        if isinstance(rule, WeightRenaming):
            renamed = {rule.rename_source_key(name)[0]: value for name, value in renamed.items()}
    tuned = {name[: match.start()] for name in renamed if (match := _TUNER.search(name))}
    if tuned != {name[: match.start()] for name in tensors if (match := _TUNER.search(name))}:
        config.target_modules = tuned
    return host, renamed


def _with_vocabulary(network: Network, host: Any, tensors: StateDict) -> Network:
    """Tuning may have added tokens."""
    if network.tokenizer is None or not hasattr(host, "base_model") or not hasattr(host.config, "vocab_size"):
        return network
    embedding = host.get_input_embeddings()
    path = next(name for name, part in host.named_modules() if part is embedding)
    saved = [tensors[name] for name in (f"{path}.weight", f"{path}.base_layer.weight") if name in tensors]
    if not saved or len(saved[0]) == embedding.num_embeddings:
        return network
    network.model.network.resize_token_embeddings(len(saved[0]), mean_resizing=False)
    return replace(network, tokenizer=replace(network.tokenizer, vocabulary=len(saved[0])))


def _with_head(network: Network, blueprint: Blueprint, place: Place, config: Any, whole: StateDict) -> Network:
    """Ready for the head that the adapter holds, if it holds one."""
    model = network.model
    if not model.classifiers or (last := whole.get(f"{model.classifiers[0]}.weight")) is None:
        return network
    outputs = outputs_for(network, last)
    # A head for rows and one for words have the same names.
    if (config.task_type == "TOKEN_CLS") != blueprint.shape.traits.has_tags:
        return replace(network, has_trained_head=False)
    lost = [name for name in network.unfilled if name not in whole]
    if lost and blueprint.settings.head != "new" and not blueprint.trains:
        raise InputError(
            f"the head in '{place}' was trained on top of {lost[0]}, which neither the adapter nor its base holds; "
            "tune again with that module under `modules_to_save`, or set `head: new` for geometry and probes"
        )
    names = output_names(place.settings("config.json") or {})
    named = len(names) == len(outputs) and not all(is_placeholder(name, number) for number, name in enumerate(names))
    return replace(network, has_trained_head=not lost, outputs=names if named else outputs, own_head=not named)


def _untie(net: Any) -> None:
    """An update to the embedding must not reach a head that shares its weights, nor the reverse."""
    if not hasattr(net, "base_model") or (head := net.get_output_embeddings()) is None:
        return
    ends = [getattr(end, "base_layer", None) for end in (head, net.get_input_embeddings())]
    if any(ends):
        head = ends[0] or head
        head.weight = nn.Parameter(head.weight.clone())
        net.config.tie_word_embeddings = False
