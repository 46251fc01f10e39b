"""The names of a head's outputs, such as ImageNet's, and finding the data's classes among them."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from lamina.errors import InputError

_SYNSET = re.compile(r"(n\d{8})(?:[ _-]+(.*))?", flags=re.DOTALL)
_NEARLY_ALL = 0.95
_OPPOSITES = [("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"), ("neg", "pos")]


def unnamed(count: int) -> list[str]:
    return [f"LABEL_{place}" for place in range(count)]


def in_words(name: str) -> str:
    """A class as a prompt would call it: `n01443537` and `n01443537_goldfish` are `goldfish`."""
    if match := _SYNSET.fullmatch(name):
        name = match[2] or lemmas().get(match[1], name)
    return name.split(",")[0].replace("_", " ")


def by_name(classes: Sequence[str], outputs: Sequence[str]) -> list[int | None]:
    """For each class, the one output that has its name; None if there is none, or there are several."""
    places: dict[tuple[int, str], set[int]] = defaultdict(set)
    for place, output in enumerate(outputs):
        for key in _keys(output):
            places[key].add(place)
    candidates = [next((places[key] for key in _keys(name) if key in places), set()) for name in classes]
    if len(classes) == len(outputs):
        # Lists that agree place by place settle the few names that are repeated or spelt otherwise, as `crane` is.
        own = [place in found for place, found in enumerate(candidates)]
        elsewhere = any(found and not here for found, here in zip(candidates, own, strict=True))
        if sum(own) >= _NEARLY_ALL * len(classes) and not elsewhere:
            return list(range(len(classes)))
    single = [min(found) if len(found) == 1 else None for found in candidates]
    return [place if single.count(place) == 1 else None for place in single]


def is_synonym(name: str, output: str) -> bool:
    """Whether the two share one of several names, and neither a WordNet id nor their whole name."""
    return {rank for rank, _ in set(_keys(name)) & set(_keys(output))} == {2}


def by_index(classes: Sequence[str], count: int) -> list[int | None]:
    """Classes that are numbers are those outputs. Others are the outputs in order, if there are as many."""
    if all(name.isdecimal() for name in classes):
        return [int(name) if int(name) < count else None for name in classes]
    return [place if len(classes) == count else None for place in range(len(classes))]


def in_order(classes: Sequence[str], order: object) -> list[str]:
    """`order` is `text-order` or `numeric-order`."""
    if order == "text-order":
        return sorted(classes)
    if not all(name.removeprefix("-").isdecimal() for name in classes):
        raise InputError("`head` is `numeric-order`, and the classes are not whole numbers; use `text-order` or a list")
    return sorted(classes, key=int)


def two_classes(classes: Sequence[str], output: str) -> list[str]:
    """The names for a low and a high value of a head's one output: the data's, where it is clear which is which."""
    plain = [_plain(name) for name in classes]
    high = _plain(output) if _plain(output) in plain and output != "LABEL_0" else None
    high = high or next((pair[1] for pair in _OPPOSITES if set(plain) <= set(pair)), None)
    if high is None:
        return unnamed(2) if output == "LABEL_0" else [f"not {output}", output]
    names = dict(zip(plain, classes, strict=True))
    positive = names.pop(high, high)
    return [next(iter(names.values()), f"not {positive}"), positive]


def _keys(name: str) -> list[tuple[int, str]]:
    """What a name may be recognised by, the surest first: its WordNet id, all of it, and each of its synonyms."""
    keys = []
    if match := _SYNSET.fullmatch(name):
        keys, name = [(0, match[1])], match[2] or ""
    whole, parts = _plain(name), [_plain(part) for part in name.split(",")]
    return [key for key in (*keys, (1, whole), *((2, part) for part in parts)) if key[1]]


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", " ", name).strip().casefold()


@functools.cache
def lemmas() -> dict[str, str]:
    """From WordNet ids such as `n01440764` to names such as `tench, Tinca tinca`."""
    return dict(line.split("\t", 1) for line in _lines("imagenet_synset_to_lemma.txt"))


@functools.cache
def imagenet_classes() -> list[str]:
    """The 1,000 classes in their usual order, each as its id and its names."""
    return [f"{synset} {lemmas()[synset]}" for synset in _lines("imagenet_synsets.txt")]


def with_synsets(names: list[str]) -> list[str]:
    """If these are ImageNet's classes, the same with their ids, by which folders and many files call them."""
    if len(names) != 1000:
        return names
    pairs = zip(names, imagenet_classes(), strict=True)
    agree = sum(name.split(",")[0].lower() in full.lower() for name, full in pairs)
    return imagenet_classes() if agree >= 990 else names


def _lines(name: str) -> list[str]:
    """Of a list that timm ships. It is read as a file because importing timm is slow."""
    timm = Path(str(getattr(find_spec("timm"), "origin", None))).parent
    return (timm / "data" / "_info" / name).read_text(encoding="utf-8").strip().splitlines()
