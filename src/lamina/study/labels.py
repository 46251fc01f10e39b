"""The names that a config.json of transformers gives to a head's outputs."""

import re
from collections.abc import Mapping
from typing import Any

_PLACEHOLDER = re.compile(r"(LABEL_)?(\d+)")


def is_placeholder(name: str, place: int) -> bool:
    """Whether a name says no more than its output's number."""
    return bool(match := _PLACEHOLDER.fullmatch(name)) and int(match[2]) == place  # type: ignore[index]


def output_names(config: Mapping[str, Any]) -> list[str]:
    """By `id2label`; or by `label2id` if it alone has real names."""
    names, claims = _by_id(config), _by_label(config)
    unnamed = all(is_placeholder(name, place) for place, name in enumerate(names))
    if unnamed and sorted(claims.values()) == [*range(len(names))]:
        return sorted(claims, key=claims.__getitem__)
    return names


def disagreement(config: Mapping[str, Any]) -> str | None:
    """In words, an output that the two maps give different real names."""
    names = output_names(config)
    for name, place in _by_label(config).items():
        other = names[place] if 0 <= place < len(names) else None
        if other is None or (other.casefold() != name.casefold() and not is_placeholder(other, place)):
            return f"`label2id` calls output {place} '{name}', and `id2label` " + (
                "has no such output" if other is None else f"calls it '{other}'"
            )
    return None


def _by_id(config: Mapping[str, Any]) -> list[str]:
    given = {str(place): str(name) for place, name in (config.get("id2label") or {}).items()}
    count = len(given) or config.get("num_labels") or config.get("_num_labels") or 2
    return [given.get(str(place), f"LABEL_{place}") for place in range(count)]


def _by_label(config: Mapping[str, Any]) -> dict[str, int]:
    pairs = ((str(name), str(place)) for name, place in (config.get("label2id") or {}).items())
    numbered = {name: int(place) for name, place in pairs if place.isdecimal()}
    return {name: place for name, place in numbered.items() if not is_placeholder(name, place)}
