"""The order of classes, and coarse labels."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from lamina.data.cells import one_spelling
from lamina.data.prepared import Summary
from lamina.data.source import Indices
from lamina.errors import InputError, a_few, suggest


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted; by value if all are whole numbers."""
    ordered = sorted(set(names))
    return sorted(ordered, key=int) if all(name.removeprefix("-").isdecimal() for name in ordered) else ordered


def coarsen(classes: Sequence[str], coarse: Mapping[str, Sequence[str]]) -> tuple[list[str], Indices]:
    """The coarse classes, and for each of `classes` the place of its own among them."""
    names = in_order(coarse)
    # Labels were tidied as they were read, and the study's own spelling of them was not.
    known = {one_spelling(name): name for name in classes} | {name: name for name in classes}
    homes: dict[str, int] = {}
    for place, label in enumerate(names):
        for member in coarse[label]:
            if (name := known.get(member, known.get(one_spelling(member)))) is None:
                problem = f"`coarse` lists '{member}' under '{label}', and the data has no such class"
                raise InputError(f"{problem}; {suggest(member, classes)}")
            if homes.setdefault(name, place) != place:
                raise InputError(f"`coarse` lists the class '{name}' under two labels, in two spellings; keep one")
    if left_out := [name for name in classes if name not in homes]:
        raise InputError(
            f"`coarse` leaves out {len(left_out)} of the data's {len(classes)} classes ({a_few(left_out)}); "
            "list each class under one label"
        )
    return names, np.array([homes[name] for name in classes], dtype=np.int64)


def check_trainable(about: Summary) -> None:
    present = [name for name, count in zip(about.classes, about.class_counts, strict=True) if count]
    if about.traits.has_classed_features and len(present) < 2:
        raise InputError(
            f"every training {about.traits.sample} has the class '{present[0]}', so there is nothing to learn; add "
            "rows of another class, or check `label`, `split` and `limit`"
        )
