"""ImageNet's class names, from the lists that timm ships. They are read as files because importing timm is slow."""

import functools
from importlib.util import find_spec
from pathlib import Path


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
    agree = sum(
        name.split(",")[0].lower() in full.lower() for name, full in zip(names, imagenet_classes(), strict=True)
    )
    return imagenet_classes() if agree >= 990 else names


def _lines(name: str) -> list[str]:
    timm = Path(str(getattr(find_spec("timm"), "origin", None))).parent
    return (timm / "data" / "_info" / name).read_text(encoding="utf-8").strip().splitlines()
