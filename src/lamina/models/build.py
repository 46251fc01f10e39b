"""Making a layered model from a study's settings, and storing its weights."""

import warnings
import zlib
from collections.abc import Callable, Container
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, load_model, save_file, save_model

from lamina.errors import InputError, Notice
from lamina.models.head import fit_head, output_count, outputs_for, resize_head
from lamina.models.hf import read_config
from lamina.models.layered import LayeredModel
from lamina.models.network import Blueprint, Network, Origin, Shape
from lamina.models.peft_adapters import merge_adapter, split_wrapped
from lamina.models.precision import HALVES, cast_at_the_edges, check_in_own_precision, exactly, usual_dtype
from lamina.models.sentences import as_embedder, forget_pooling, tell_body_alone, with_sentence_readout
from lamina.models.state_dicts import StateDict, is_under
from lamina.models.tuning import Tuning, changing, reshape
from lamina.models.weight_files import read_folder, read_tensors
from lamina.models.weight_names import cure_for, find_model, settled
from lamina.store.records import read_record, write_record
from lamina.study.architectures import FAMILIES, timm_family
from lamina.study.places import ADAPTER_CONFIG, ADAPTER_FILES, Place
from lamina.study.remote_code import family_of
from lamina.study.schema.model import Model

WEIGHTS_FILE, SHAPE_FILE = "model.safetensors", "model.json"
TUNED_FILE, ADAPTERS_FILE = "tuned.safetensors", "adapters.safetensors"
CLASSIFIERS_FILE = "classifiers.safetensors"
"""Those of the inner layers, if they have their own. They are apart so that the weights fit the library's model."""
POOLING_FILE = "pooling.safetensors"
"""The weights of the modules that make an embedding, if they have any."""
_HERE = Origin()


def build_network(
    settings: Model,
    shape: Shape,
    seed: int | None,
    origin: Origin = _HERE,
    *,
    random: bool = False,
    trains: bool = False,
) -> Network:
    """In evaluation mode. Weights that no file gives depend on the seed and the architecture alone.

    With `random`, the architecture and preprocessing are as the settings say, and no weights are loaded.
    """
    path = origin.locate(settings.weights[0]) if settings.weights and not random else None
    weights, wrapped = split_wrapped(read_tensors(path)) if path else ({}, {})
    blueprint = Blueprint(settings, shape, origin, settings.published and not weights and not random, trains)
    blueprint = _with_dtype(blueprint, weights)
    if wrapped and not (settings.adapter or origin.adapter_config):
        cure = f"put its {ADAPTER_CONFIG} beside the file, or save the model after `merge_and_unload()`"
        raise InputError(f"{path} holds a PEFT adapter, and not the settings that scale it; {cure}")
    if wrapped and not (weights or (settings.hf and blueprint.fetch)):
        raise InputError(f"{path} holds an adapter without its base; name the adapter's folder under `adapter`")
    network = _construct(blueprint, seed)
    if path and weights:
        network = _with_checkpoint(network, blueprint, weights, path)
    if settings.adapter and not random:
        place = blueprint.places[0]
        network = merge_adapter(network, blueprint, place, wrapped or read_folder(place, ADAPTER_FILES))
    elif wrapped and origin.adapter_config:
        network = merge_adapter(network, blueprint, Place(str(origin.locate(origin.adapter_config).parent)), wrapped)
    network = fit_head(network, blueprint)
    if shape.traits.embeds:
        network = replace(network, has_trained_head=True)
    elif origin.sentences and not network.has_trained_head:
        network = with_sentence_readout(network, blueprint, origin.place(*origin.sentences))
    elif settings.hf and blueprint.fetch and trains:
        tell_body_alone(blueprint.places[-1])
    if not settings.published or (random and not trains):
        forget_pooling(network)
    return _checked(network, blueprint)


def _with_dtype(blueprint: Blueprint, weights: StateDict) -> Blueprint:
    """`auto` follows `weights`, or else config.json, or else the published weights, as in transformers."""
    name: str | None = blueprint.settings.dtype
    if name == "auto" and not weights and blueprint.settings.hf:
        stated = blueprint.places[-1].settings("config.json") or {}
        name = stated.get("dtype") or stated.get("torch_dtype")
        weights = read_folder(blueprint.places[-1]) if not name and blueprint.fetch else {}
    if name in ("float32", "bfloat16", "float16"):
        return replace(blueprint, dtype=getattr(torch, name))
    return replace(blueprint, dtype=usual_dtype(weights.values()))


def _with_checkpoint(network: Network, blueprint: Blueprint, tensors: StateDict, path: Path) -> Network:
    """Every weight must be there, except that the head may be absent as a whole."""
    model, outputs = network.model, network.outputs
    found = find_model(tensors, model, blueprint.settings.weights_key, path)
    weights = found.weights
    if model.classifiers and (last := weights.get(f"{model.classifiers[0]}.weight")) is not None:
        outputs = outputs_for(network, last)
    mismatch = model.load_weights(weights)
    deciding = [name for name in model.network.state_dict() if is_under(name, model.classifiers or model.head)]
    headless = any(name in mismatch.missing for name in deciding) and not any(name in weights for name in deciding)
    unfilled = [name for name in mismatch.missing if headless and is_under(name, model.head)]
    if mismatch := settled(mismatch.without(unfilled), found, model, blueprint, headless=headless):
        raise InputError(
            f"{path} does not fit the model. Of the weights, {mismatch}. "
            f"Name the architecture, and give the `args`, that the checkpoint was made with{cure_for(mismatch)}"
        )
    return replace(network, has_trained_head=not headless, outputs=outputs, unfilled=unfilled, own_head=True)


def build_empty(settings: Model, shape: Shape, seed: int | None, origin: Origin) -> Network:
    """For weights that are about to be replaced. Only merging an adapter shows how it changes the architecture."""
    if not (settings.adapter or origin.adapter_config):
        return build_network(settings, shape, seed, origin, random=True, trains=True)
    with warnings.catch_warnings(action="ignore", category=Notice):
        return build_network(settings.model_copy(update={"head": "new"}), shape, seed, origin, trains=True)


def save_trained(network: Network, folder: Path, tuning: Tuning | None = None, *, whole: bool = True) -> None:
    """Unless `whole`, the frozen weights are left out, and must be read again from where training read them."""
    model = network.model
    record: dict[str, Any] = {**asdict(network.shape), "outputs": network.outputs}
    if tuning:
        record["tuning"] = asdict(tuning)
    if whole:
        save_model(model.network, str(folder / WEIGHTS_FILE))
    else:
        stored = model.network.state_dict()
        tuned = {name: value for name, value in changing(model.network).items() if name in stored}
        save_file({name: value.detach().cpu().contiguous() for name, value in tuned.items()}, folder / TUNED_FILE)
        record["frozen"] = _checksum_without(model, tuned)
    if model.adapters:
        save_model(model.adapters, str(folder / ADAPTERS_FILE))
    if model.own_pooling and model.own_pooling.state_dict():
        save_model(model.own_pooling, str(folder / POOLING_FILE))
    save_classifiers(model, folder)
    write_record(folder / SHAPE_FILE, record)


def save_classifiers(model: LayeredModel, folder: Path) -> None:
    if model.inner_classifiers:
        save_model(model.inner_classifiers, str(folder / CLASSIFIERS_FILE))


def load_trained(
    settings: Model, folder: Path, origin: Origin = _HERE, start: Callable[[Shape], Network] | None = None
) -> Network:
    """For a run that stored only what it tuned, `start` gives the network that it started from."""
    record = read_record(folder / SHAPE_FILE)
    outputs, tuning, frozen = record.pop("outputs"), record.pop("tuning", None), record.pop("frozen", None)
    blueprint = Blueprint(settings, Shape(**record), origin)
    if frozen is None and (settings.adapter or origin.adapter_config):
        network = build_empty(settings, blueprint.shape, None, origin)
    elif frozen is None:
        network = _construct(blueprint, seed=None)
    else:
        network = start(blueprint.shape) if start else build_network(settings, blueprint.shape, 0, origin, trains=True)
    network = _with_outputs(network, outputs)
    model = network.model
    if tuning:
        reshape(network, Tuning(**tuning))
    if frozen is None:
        load_model(model.network, folder / WEIGHTS_FILE, strict=True)
    else:
        tuned = load_file(folder / TUNED_FILE)
        _, unknown = model.network.load_state_dict(tuned, strict=False)
        if unknown or _checksum_without(model, tuned) != frozen:
            raise InputError(
                f"{folder} was tuned from other weights than '{blueprint.name}' now has; `--refresh train`"
            )
    if model.adapters:
        load_model(model.adapters, folder / ADAPTERS_FILE, strict=True)
    if model.own_pooling and model.own_pooling.state_dict() and (folder / POOLING_FILE).exists():
        load_model(model.own_pooling, folder / POOLING_FILE, strict=True)
    return _checked(_with_classifiers(network, folder), blueprint)


def _checksum_without(model: LayeredModel, tuned: Container[str]) -> int:
    """Blind to the weights' names and order, which a library may change."""
    frozen = (parameter for name, parameter in model.network.named_parameters() if name not in tuned)
    return sum(zlib.crc32(parameter.detach().cpu().contiguous().numpy().data) for parameter in frozen)


def load_saved(settings: Model, shape: Shape, outputs: list[str], folder: Path) -> Network:
    """What an export holds, where a library may have given the weights other names than it uses itself."""
    if shape.traits.embeds and not (folder / "modules.json").exists():
        raise FileNotFoundError("modules.json is missing")
    origin = Origin(lambda _: folder, sentences=(".", None) if shape.traits.embeds else None)
    blueprint = _with_dtype(Blueprint(settings, shape, origin), {})
    network = _with_outputs(_construct(blueprint, seed=None), outputs)
    if mismatch := network.model.load_weights(load_file(folder / WEIGHTS_FILE)):
        raise InputError(f"{folder / WEIGHTS_FILE} does not fit its model: {mismatch}; export the run again")
    return _checked(_with_classifiers(network, folder), blueprint)


def _with_outputs(network: Network, outputs: list[str]) -> Network:
    """Ready for weights whose head has these outputs."""
    if network.model.classifiers:
        if output_count(network.model) != len(outputs):
            resize_head(network.model, outputs)
        network.model.name_outputs(outputs)
    return replace(network, has_trained_head=True, outputs=outputs)


def _with_classifiers(network: Network, folder: Path) -> Network:
    if (folder / CLASSIFIERS_FILE).exists():
        network.model.separate_classifiers()
        load_model(network.model.inner_classifiers, folder / CLASSIFIERS_FILE, strict=True)
    return network


def _construct(blueprint: Blueprint, seed: int | None) -> Network:
    settings = blueprint.settings
    name = settings.family or (timm_family(settings.timm) if settings.timm else _hf_family(blueprint))
    build = FAMILIES.load(name)
    torch.manual_seed(seed or 0)
    try:
        network = build(blueprint)
    except InputError:
        raise
    except (TypeError, AssertionError, RuntimeError, ValueError, AttributeError, ImportError, KeyError) as error:
        if settings.args:
            problem = f"cannot be built with {settings.args}: {error}; check `args`"
        elif settings.family:
            raise
        else:
            problem = f"is not supported: its library cannot build it for {blueprint.shape.task} ({error})"
        raise InputError(f"'{blueprint.name}' {problem}") from error
    if not (isinstance(network, Network) and isinstance(network.model, LayeredModel)):
        raise InputError(f"the family '{name}' must return a Network that holds a LayeredModel; see docs/models.md")
    if blueprint.dtype in HALVES:
        if network.model.dtype != blueprint.dtype:
            network.model.to(blueprint.dtype)
        cast_at_the_edges(network.model)
    return as_embedder(network, blueprint) if blueprint.shape.traits.embeds else network


def _hf_family(blueprint: Blueprint) -> str:
    config = read_config(blueprint)
    return family_of(vars(config) | {"model_type": config.model_type}, trusted=blueprint.settings.trust_remote_code)


def _checked(network: Network, blueprint: Blueprint) -> Network:
    try:
        with exactly(network.model):
            network.model.check(network.example(), blueprint.name)
        if blueprint.dtype in HALVES:
            check_in_own_precision(network.model.eval(), network.example(), blueprint.name)
    except (TypeError, AssertionError, RuntimeError) as error:
        raise InputError(
            f"'{blueprint.name}' cannot run on its input: {error}; check `args` and `preprocess`"
        ) from error
    return network
