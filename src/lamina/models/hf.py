"""What the families of transformers share: loading a configuration, a model and its tokenizer."""

import contextlib
import copy
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import torch

from lamina.errors import InputError, suggest
from lamina.models.classes import with_synsets
from lamina.models.layered import LayeredModel, State
from lamina.models.model_classes import code_options, from_config, restore_buffers, with_own_classes
from lamina.models.network import Blueprint, Network
from lamina.models.peft_adapters import split_wrapped
from lamina.models.precision import HALVES
from lamina.models.preprocess import Preprocess
from lamina.models.state_dicts import Mismatch, StateDict, is_under
from lamina.models.tokens import Tokenizer
from lamina.models.weight_files import read_folder, tell_unused
from lamina.models.weight_names import cure_for, find_model, settled
from lamina.study.labels import output_names
from lamina.study.places import ADAPTER_CONFIG
from lamina.study.remote_code import CURE

_REPORTING = {"output_loading_info": True, "ignore_mismatched_sizes": True}


class HfModel(LayeredModel):
    """`network` is replaced when weights are loaded, so a subclass keeps no reference to its parts."""

    auto_class: str
    has_classes = True
    """Whether its head has an output for each label in the configuration."""
    saved_as: tuple[str, ...] = ()
    """How the names end of the classes that `auto_class` makes, where that is not as its own does."""
    blocks_at: str
    """The name of the list of blocks within `body`."""

    @classmethod
    def make(cls, config: Any, **options: Any) -> Self:
        """With random weights."""
        return cls(from_config(config, cls.auto_class, **options))

    @property
    def body(self) -> Any:
        return self.network.base_model

    @property
    def blocks(self) -> Sequence[torch.nn.Module]:
        return list(self.body.get_submodule(self.blocks_at))

    def feature(self, state: State) -> torch.Tensor:
        """The class token."""
        return state.hidden[:, 0]

    def weight_names(self) -> set[str]:
        return {*self.network.state_dict(), *self.body.state_dict()}

    def load_weights(self, weights: StateDict) -> Mismatch:
        # Through the library, which knows the names that its earlier releases gave to the weights.
        dtype = self.dtype
        self.network, report = type(self.network).from_pretrained(
            None, config=self.network.config, state_dict=dict(weights), dtype=dtype, **_REPORTING
        )
        restore_buffers(self.network, dtype)
        misshapen = [name for name, *_ in report["mismatched_keys"]]
        return Mismatch(list(report["missing_keys"]), list(report["unexpected_keys"]), misshapen)

    def name_outputs(self, classes: Sequence[str]) -> None:
        _name_outputs(self.network.config, classes)
        self.network.num_labels = len(classes)
        if len(classes) > 1 and getattr(self.network.config, "problem_type", None) == "regression":
            self.network.config.problem_type = None


def read_config(blueprint: Blueprint) -> Any:
    return load_part("AutoConfig", blueprint, "configuration")


def configured(blueprint: Blueprint, args: Mapping[str, Any] | None = None) -> Any:
    """The model's configuration with `args` laid over it. From scratch, the data gives image size and channels."""
    config, shape = with_own_classes(read_config(blueprint), blueprint), blueprint.shape
    images = getattr(config, "vision_config", config)
    if not blueprint.settings.published and hasattr(images, "num_channels") and shape.channels:
        images.num_channels = shape.channels
        size = blueprint.settings.preprocess.height_and_width or shape.image_size
        if size and hasattr(images, "image_size"):
            images.image_size = size[0] if size[0] == size[1] else list(size)
    # Back to the default, SDPA, whose masks are those that blocks are called with.
    config._attn_implementation = None
    _override(config, blueprint.args if args is None else args)
    return config


def load_network(
    kind: type[HfModel],
    blueprint: Blueprint,
    config: Any,
    preprocess: Preprocess | None = None,
    tokenizer: Tokenizer | None = None,
) -> Network:
    suffix = (kind.auto_class.removeprefix("AutoModel"), *kind.saved_as)
    # A head for another task, such as tagging, can have the same weight names.
    own_head = blueprint.settings.published and any(name.endswith(suffix) for name in config.architectures or ())
    own_head &= not blueprint.shape.traits.embeds
    outputs = []
    if kind.has_classes and own_head:
        outputs = with_synsets(output_names(config.to_dict()))
    elif kind.has_classes and blueprint.shape.outputs:
        _name_outputs(config, blueprint.shape.outputs)
    # A model that loading will replace gets no memory or random numbers.
    with torch.device("meta") if blueprint.fetch else contextlib.nullcontext():
        model = kind.make(config, dtype=blueprint.dtype)
    if not blueprint.fetch:
        return Network(model, preprocess, blueprint.shape, False, tokenizer, outputs)
    unfilled = _load_published(model, blueprint, own_head=own_head)
    trained = not unfilled and (own_head or not kind.has_classes)
    if not own_head:
        for name in model.classifiers:
            model.network.get_submodule(name).weight.data.normal_(std=0.02)
    return Network(model, preprocess, blueprint.shape, trained, tokenizer, outputs, unfilled=unfilled)


def _load_published(model: HfModel, blueprint: Blueprint, *, own_head: bool) -> list[str]:
    """Returns the head's weights that the files do not give."""
    from transformers import GenerationConfig

    place, settings = blueprint.places[-1], blueprint.settings
    held_as = functools.partial(_held_as, model.network, blueprint.dtype)
    tensors, wrapped = split_wrapped(read_folder(place, held_as=held_as))
    if wrapped:
        cure = f"name its file under `weights`, with {ADAPTER_CONFIG} beside it"
        raise InputError(f"'{place}' holds the state dict of a model that peft had wrapped; {cure}")
    found = find_model(tensors, model, None if settings.weights else settings.weights_key, f"'{place}'")
    try:
        mismatch = model.load_weights(found.weights)
    except (ImportError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot load the weights of '{place}': {error}; save the model again, unquantised") from error
    if model.network.can_generate() and (generation := place.settings("generation_config.json")):
        model.network.generation_config = GenerationConfig.from_dict(generation)
    unfilled = [name for name in (*mismatch.missing, *mismatch.misshapen) if is_under(name, model.head)]
    given = [name for name in found.weights if is_under(name, model.classifiers)]
    architectures = model.network.config.architectures or ()
    other_task = not own_head and any("For" in name or "Head" in name for name in architectures)
    if given and (unfilled or not own_head):
        if not (other_task or blueprint.trains or settings.head == "new" or settings.adapter or settings.args):
            cure = "name its file under `weights` too, or set `head: new` for geometry and probes"
            raise InputError(f"'{place}' holds a head ({given[0]}) that its config.json does not describe; {cure}")
        tell_unused(given)
    # Another task's head is of no use here, whatever its shape.
    lenient = replace(blueprint, trains=blueprint.trains or other_task)
    lacking = settled(mismatch.without(unfilled), found, model, lenient, headless=bool(unfilled) or not own_head)
    if cure := cure_for(lacking):
        raise InputError(f"'{place}' holds weights that its config.json has no place for: {lacking}{cure}")
    if lacking:
        cure = "remove the `args` that change its shape" if settings.args else "save it again, with its config.json"
        raise InputError(
            f"the weights of '{place}' do not fill the model: {lacking}; {cure}, or set `pretrained: false`"
        )
    return unfilled


def _held_as(network: Any, dtype: torch.dtype, name: str, weight: torch.Tensor) -> torch.dtype:
    """Matrices are narrowed as they are read. The library decides on the rest, and on what it keeps in float32."""
    if dtype not in HALVES or weight.ndim < 2 or not weight.is_floating_point():
        return weight.dtype
    kept = (*(network._keep_in_fp32_modules or ()), *(network._keep_in_fp32_modules_strict or ()))
    return weight.dtype if any(re.search(part, name) for part in kept) else dtype


def read_tokenizer(blueprint: Blueprint) -> Any:
    return load_part("AutoTokenizer", blueprint, "tokenizer", ("tokenizer.json", "vocab.txt", "vocab.json"))


def load_tokenizer(blueprint: Blueprint, longest: int, vocabulary: int) -> Tokenizer:
    library = read_tokenizer(blueprint)
    # Without its files, the library makes a tokenizer that knows only its special tokens.
    if len(library) <= len(set(library.all_special_ids)) + 1:
        raise InputError(f"'{blueprint.name}' has no tokenizer; save one there with `tokenizer.save_pretrained`")
    library.truncation_side = "right"
    return Tokenizer(library, longest, vocabulary)


def load_extractor(blueprint: Blueprint) -> Any:
    return load_part("AutoFeatureExtractor", blueprint, "feature extractor", ("preprocessor_config.json",))


def load_part(auto_class: str, blueprint: Blueprint, what: str, files: Sequence[str] = ()) -> Any:
    """From the adapter's folder if that has one of `files`, and else from the model's."""
    import transformers

    if blueprint.settings.hf is None:
        raise InputError(f"the family '{blueprint.name}' needs `hf`: a Hub id, or a folder")
    # The library's report on missing and unused weights would only repeat, less exactly, what is checked here.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    *adapter, base = blueprint.places
    place = next((place for place in adapter if place.has(*files)), base)
    # The library is given the configuration where it would read a trusted model's with code that is not pinned, and
    # where an adapter's folder has none to say which kind of tokenizer it holds.
    trusted = blueprint.settings.trust_remote_code
    needs_config = what in ("tokenizer", "image processor") if trusted else what == "tokenizer" and place != base
    options = code_options(blueprint, place, auto_class) | ({"config": read_config(blueprint)} if needs_config else {})
    try:
        return getattr(transformers, auto_class).from_pretrained(place.name, **place.options, **options)
    except Exception as error:  # Tokenizers and validators raise no narrower class.
        if "trust_remote_code" in str(error) and not trusted:
            raise InputError(f"the {what} of '{place}' needs code that comes with it; {CURE}") from None
        for name in (*files, *(["tokenizer_config.json"] if what == "tokenizer" else [])):
            if name.endswith(".json"):
                place.settings(name)
        cure = "copy or save its files again"
        cure += ", or give `size`, `mean` and `std` under `preprocess`" if what == "image processor" else ""
        raise InputError(f"cannot load the {what} of '{place}': {error}; {cure}") from error


def _override(config: Any, args: Mapping[str, Any]) -> None:
    for key, value in args.items():
        if not hasattr(config, key):
            raise InputError(f"`args.{key}` is not a setting of this model; {suggest(key, config.to_dict())}")
        if isinstance(value, Mapping) and hasattr(inner := getattr(config, key), "to_dict"):
            _override(inner, value)
        else:
            try:
                setattr(config, key, copy.deepcopy(value))
            except Exception as error:  # The library's validators share no narrower class.
                raise InputError(f"`args.{key}` cannot be {value!r}: {error}") from error


def _name_outputs(config: Any, classes: Sequence[str]) -> None:
    config.id2label = dict(enumerate(classes))
    config.label2id = {name: place for place, name in enumerate(classes)}
