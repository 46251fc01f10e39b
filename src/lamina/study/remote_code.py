"""What a model's JSON files say of code that comes with it. Nothing here runs any."""

from collections.abc import Iterable, Mapping
from typing import Any

from lamina.study.architectures import FAMILIES, hf_family
from lamina.study.catalogues import catalogue
from lamina.study.places import Place

CURE = "if you trust that code, set the model's `trust_remote_code: true`, or give `inspect --trust-remote-code`"
_FILES = ("config.json", "tokenizer_config.json", "preprocessor_config.json")
_BY_CLASS = {
    "AutoModelForSeq2SeqLM": "encoder_decoder",
    "AutoModelForMaskedLM": "encoder",
    "AutoModelForCausalLM": "decoder",
}
"""The first that a model has decides its family."""


def references(place: Place) -> dict[str, str]:
    """For each auto class, `module.Class`, or `repository--module.Class` if the code is elsewhere."""
    found = {}
    for name in _FILES:
        listed = (place.settings(name) or {}).get("auto_map") or {}
        for auto, given in (listed if isinstance(listed, dict) else {"AutoTokenizer": listed}).items():
            # A tokenizer has a slow class and a fast one.
            found[auto] = str(next(filter(None, given[::-1]), "") if isinstance(given, list) else given)
    return found


def repositories(given: Iterable[str]) -> list[str]:
    return sorted({reference.partition("--")[0] for reference in given if "--" in reference})


def has_own_model(config: Mapping[str, Any]) -> bool:
    return any(auto.startswith("AutoModel") for auto in config.get("auto_map") or ())


def family_of(config: Mapping[str, Any], *, trusted: bool) -> str:
    """`config` is the content of config.json."""
    kind = config["model_type"]
    if not has_own_model(config):
        return hf_family(kind)
    if not trusted:
        return hf_family(kind, f"It comes with code of its own; {CURE}")
    if family := next((name for auto, name in _BY_CLASS.items() if auto in config["auto_map"]), None):
        return family
    if "AutoModelForImageClassification" in config["auto_map"] or "num_channels" in config:
        return "vision" if "hidden_size" in config and "depths" not in config else "stages"
    # What is known of the library's own code, such as that BERT has no final norm, need not hold for another's.
    own = (key for key, one in FAMILIES.entries.items() if kind in one.model_types and one.inputs != ("text",))
    return next(own, None) or str(catalogue("transformers").get(kind, "encoder"))
