"""Names that a study may use, each with the `module:function` behind it.

The tables hold strings, so that checking a study imports none of the code.
"""

import importlib
from dataclasses import dataclass
from typing import Any

from lamina.errors import InputError, suggest


def resolve(reference: str) -> Any:
    """Import the object that `module:name` refers to."""
    module, name = reference.split(":")
    return getattr(importlib.import_module(module), name)


@dataclass(frozen=True)
class Registry:
    """One kind of named thing."""

    noun: str
    entries: dict[str, str]

    def check(self, name: str) -> str:
        if name not in self.entries:
            raise InputError(f"unknown {self.noun} '{name}'; {suggest(name, self.entries)}")
        return name

    def load(self, name: str) -> Any:
        return resolve(self.entries[self.check(name)])


MEASURES = Registry(
    "measure",
    {
        "cosine": "lamina.measures.engine:cosine",
        "cka": "lamina.measures.engine:cka",
        "cka_debiased": "lamina.measures.engine:cka_debiased",
    },
)
