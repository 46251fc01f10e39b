"""Guesses at the configuration of a transformers model that holds only some of its blocks.

No library says which settings are about the layers, so names and values suggest it, and `pruning` tests each guess.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Settings = dict[str, Any]

_MOST_GUESSES = 24
_DEPTH = re.compile(r"(layers?|depth|blocks)$")
_BY_LAYER = re.compile(r"layer|block|_types$|_pattern$|_idxs$")
_RULES: list[tuple[str, Callable[[int, int, int], bool]]] = [
    (r"first_k|dense_layers|window_layers|start_index", lambda value, place, _: place < value),
    (r"end_index", lambda value, place, _: place <= value),
    (r"shared_layers", lambda value, place, depth: place >= depth - value),
    (r"every|_step$|interval|_freq|_pattern$", lambda value, place, _: (place + 1) % max(value, 1) == 0),
    (r"every|_step$|interval|_freq|_pattern$", lambda value, place, _: place % max(value, 1) == 0),
]
"""For the names of a number, which blocks it may single out."""


def guesses(settings: Mapping[str, Any], depth: int, places: Sequence[int]) -> Iterator[Settings]:
    """Changes to `settings`, the likeliest first, after which only the blocks at `places`, from 0, would be built."""
    counts = [key for key, value in settings.items() if type(value) is int and value == depth and _DEPTH.search(key)]
    counts.sort(key=lambda key: key != "num_hidden_layers")
    # Some configurations have no count, and take the length of a list.
    choices = [[*({key: len(places)} for key in counts), dict.fromkeys(counts, len(places))]]
    choices += [found for key in settings if (found := _alternatives(key, settings, depth, places))]
    choices = [[one for rank, one in enumerate(choice) if one not in choice[:rank]] for choice in choices]
    ranks = sorted(itertools.islice(itertools.product(*(range(len(one)) for one in choices)), 4096), key=sum)
    for picks in ranks[:_MOST_GUESSES]:
        changes = {
            key: value for choice, pick in zip(choices, picks, strict=True) for key, value in choice[pick].items()
        }
        yield {key: value for key, value in changes.items() if value != settings.get(key)}


def _alternatives(key: str, settings: Mapping[str, Any], depth: int, places: Sequence[int]) -> list[Settings]:
    value = settings[key]
    if key == "stage_names" and len(value) == depth + 1:
        return [{key: value[: len(places) + 1], "out_features": None, "out_indices": None}]
    if key == "per_layer_config" and value:
        by_place = {int(place): own for place, own in value.items()}
        return [{key: {str(new): by_place[old] for new, old in enumerate(places) if old in by_place}}]
    if key == "mlp_only_layers" and (step := settings.get("decoder_sparse_step", 1)) > 1:
        dense = [new for new, old in enumerate(places) if old in value or (old + 1) % step]
        return [{key: dense, "decoder_sparse_step": 1}]
    if type(value) is int:
        return _numbers(key, settings, depth, places)
    if isinstance(value, str) and key.endswith("_pattern") and len(value) == depth:
        return [{key: "".join(value[place] for place in places)}]
    if isinstance(value, list | tuple) and value and "token" not in key:
        return _lists(key, list(value), depth, places)
    return []


def _lists(key: str, values: list[Any], depth: int, places: Sequence[int]) -> list[Settings]:
    named, found = bool(_BY_LAYER.search(key)), []
    if all(isinstance(run, list | tuple) and [type(part) for part in run] == [list, int] for run in values):
        # Runs, each of some kinds and how often they repeat.
        kinds = [kind for some, times in values for kind in some * times]
        return [{key: [[[kinds[place] for place in places], 1]]}] if len(kinds) == depth else []
    if named and all(type(value) is int for value in values) and values == sorted(set(values)):
        found = [[new + first for new, old in enumerate(places) if old + first in values] for first in (0, 1)]
    if len(values) == depth or (named and len(values) > depth):
        found.append([values[place] for place in places])
    # Any other list may have that length by chance, so it changes only if it must.
    return [{key: one} for one in ([*found, values] if named else [values, *found])] if found else []


def _numbers(key: str, settings: Mapping[str, Any], depth: int, places: Sequence[int]) -> list[Settings]:
    value, count = settings[key], len(places)
    if key.endswith("_period") and (offset := key.replace("_period", "_offset")) in settings:
        wanted = [place % value == settings[offset] for place in places]
        pairs = [(value, settings[offset]), *((period, at) for period in range(1, count + 2) for at in range(period))]
        fitting = ((period, at) for period, at in pairs if [place % period == at for place in range(count)] == wanted)
        return [{key: period, offset: at} for period, at in itertools.islice(fitting, 1)]
    found: list[int] = []
    for names, singles_out in _RULES:
        if re.search(names, key):
            wanted = [singles_out(value, place, depth) for place in places]
            numbers = (value, *range(0 if "layers" in names else 1, count + 2))
            fits = (one for one in numbers if [singles_out(one, place, count) for place in range(count)] == wanted)
            found += itertools.islice(fits, 1)
    # A number that only looks like a rule must stay, so one changes only if it must.
    return [{}, *({key: one} for one in found if one != value)] if found else []
