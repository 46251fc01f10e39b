"""Nested settings addressed by dotted paths."""

from collections.abc import Mapping
from typing import Any


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"train": {"lr": 1}}` becomes `{"train.lr": 1}`. Lists and empty mappings are values."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it. Mappings merge key by key, and anything else replaces."""
    result = dict(base)
    for key, value in changes.items():
        old = result.get(key)
        result[key] = merged(old, value) if isinstance(old, Mapping) and isinstance(value, Mapping) else value
    return result


def nest(dotted: str, value: Any) -> dict[str, Any]:
    """`("train.lr", 1)` becomes `{"train": {"lr": 1}}`."""
    head, dot, rest = dotted.partition(".")
    return {head: nest(rest, value) if dot else value}


def lookup(settings: Mapping[str, Any], dotted: str) -> Any:
    """The value at a dotted path. Raises KeyError if there is none."""
    value: Any = settings
    for part in dotted.split("."):
        if not isinstance(value, Mapping):
            raise KeyError(dotted)
        value = value[part]
    return value
