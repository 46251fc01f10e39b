"""The order of classes, and coarse labels."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from lamina.data.source import Indices
from lamina.errors import InputError, suggest


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted; by value if all are whole numbers."""
    ordered = sorted(set(names))
    return sorted(ordered, key=int) if all(name.removeprefix("-").isdecimal() for name in ordered) else ordered


def coarsen(classes: Sequence[str], coarse: Mapping[str, Sequence[str]]) -> tuple[list[str], Indices]:
    """The coarse classes, and for each of `classes` the place of its own among them."""
    names = in_order(coarse)
    homes = {member: place for place, name in enumerate(names) for member in coarse[name]}
    for member, place in homes.items():
        if member not in classes:
            raise InputError(
                f"`coarse` lists '{member}' under '{names[place]}', and the data has no such class; "
                f"{suggest(member, classes)}"
            )
    if left_out := [name for name in classes if name not in homes]:
        raise InputError(
            f"`coarse` leaves out {len(left_out)} of the data's {len(classes)} classes ({a_few(left_out)}); "
            "list each class under one label"
        )
    return names, np.array([homes[name] for name in classes], dtype=np.int64)


def a_few(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
