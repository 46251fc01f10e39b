"""The class that builds a configuration: one of transformers, or one of the model's own code if the study trusts it."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch

from lamina.errors import InputError, notify
from lamina.models.network import Blueprint
from lamina.study.places import Place
from lamina.study.remote_code import CURE, has_own_model, references, repositories


def code_options(blueprint: Blueprint, place: Place, auto_class: str) -> dict[str, Any]:
    """For `from_pretrained`."""
    if not blueprint.settings.trust_remote_code:
        return {"trust_remote_code": False}
    if elsewhere := repositories([references(place).get(auto_class, "")]):
        return {"trust_remote_code": True, "code_revision": blueprint.origin.code_commits[elsewhere[0]]}
    return {"trust_remote_code": True}


def with_own_classes(config: Any, blueprint: Blueprint) -> Any:
    """They are not registered with transformers, where another model of this type would then get them too."""
    if not has_own_model(vars(config)):
        return config
    if not blueprint.settings.trust_remote_code:
        notify(f"the model comes with code, and transformers' own '{config.model_type}' is run in its place; {CURE}")
        return config
    own = {auto: functools.partial(_imported, blueprint, auto) for auto in config.auto_map if "AutoModel" in auto}
    kind = type(config)
    # On the class, since whatever the instance holds is saved as JSON.
    config.__class__ = type(kind.__name__, (kind,), {"__module__": kind.__module__, "own_classes": own})
    return config


def class_for(config: Any, auto_class: str) -> Any:
    """None if there is none. A model's own code is never mixed with the library's."""
    import transformers

    own: dict[str, Callable[[], Any]] | None = getattr(config, "own_classes", None)
    if own is None:
        found = getattr(transformers, auto_class)._model_mapping.get(type(config), None)
        return found[0] if isinstance(found, tuple) else found
    if auto_class == "AutoModel" and auto_class not in own:
        with torch.device("meta"):
            return type(next(iter(own.values()))()._from_config(copy.deepcopy(config)).base_model)
    return own[auto_class]() if auto_class in own else None


def from_config(config: Any, auto_class: str, **options: Any) -> Any:
    import transformers

    if not hasattr(config, "own_classes"):
        return getattr(transformers, auto_class).from_config(config, trust_remote_code=False, **options)
    if (kind := class_for(config, auto_class)) is None:
        raise ValueError(f"its own code has no {auto_class}")
    return kind._from_config(config, **options)


def restore_buffers(network: Any, dtype: torch.dtype) -> None:
    """transformers leaves a buffer that no file holds unset, unless the class refills it, as only its own must."""
    from accelerate import init_empty_weights

    if not hasattr(network.config, "own_classes"):
        return
    with init_empty_weights(include_buffers=False), torch.random.fork_rng([]):
        fresh = type(network)._from_config(copy.deepcopy(network.config), dtype=dtype)
    for name, module in fresh.named_modules():
        for key in module._non_persistent_buffers_set:
            setattr(network.get_submodule(name), key, getattr(module, key))


def _imported(blueprint: Blueprint, auto_class: str) -> Any:
    from transformers.dynamic_module_utils import get_class_from_dynamic_module
    from transformers.models.auto.auto_factory import add_generation_mixin_to_remote_model

    place = blueprint.places[-1]
    reference, options = references(place)[auto_class], code_options(blueprint, place, auto_class)
    try:
        return add_generation_mixin_to_remote_model(
            get_class_from_dynamic_module(reference, place.name, **place.options, **options)
        )
    except Exception as error:  # Anything may happen in another's code.
        problem = f"cannot load {reference}, the code of '{place}' ({type(error).__name__}: {error})"
        raise InputError(f"{problem}; it may need a package, or another release of transformers") from error
