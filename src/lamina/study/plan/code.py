"""The code that each step runs, and its fingerprint. It is worked out once for a plan."""

import functools
import importlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lamina.registry import PLUGIN, Code
from lamina.store.fingerprint import Fingerprints
from lamina.store.outlines import Outlines
from lamina.study.analyses import Installed
from lamina.study.plugins import Code as PluginCode
from lamina.study.step import KINDS, Step


@dataclass(frozen=True)
class StepCode:
    fingerprint: str
    analyses: list[str]
    """References to the records of those that work in the step."""
    modules: list[str]
    """Those of lamina that hold what it calls."""


def entries_of(step: Step, analyses: Iterable[Installed]) -> Iterator[str]:
    """References to all that a step calls."""
    codes: list[Code | None] = [KINDS[step.kind].entry] if step.kind in KINDS else []
    for record in (one.record for one in analyses):
        drawing = [record.opening, record.findings, *(section.charts for section in record.sections.values())]
        shared = {"analyse": [record.reader], "tables": [record.finish], "report": drawing}
        codes += shared[step.kind] if step.kind in shared else [record.steps[step.kind].entry]
    return (code if isinstance(code, str) else getattr(code, "func", code).__module__ for code in codes if code)


def words_of(step: Step) -> set[str]:
    return {*step.uses, *(() if step.kind in ("tables", "report") else _texts(step.settings))}


def find_code(
    steps: Mapping[str, Step],
    working: Mapping[str, list[Installed]],
    plugins: Mapping[str, PluginCode],
    outlines: Outlines,
) -> dict[str, StepCode]:
    """A study's own plug-ins are in ids. All their files are followed here for what they use of lamina."""
    files = {
        digest: {f"{digest}_{place}": Path(file) for place, file in enumerate(code.files)}
        for digest, code in plugins.items()
    }

    @functools.cache
    def following(*packages: str) -> Fingerprints:
        """Only those that work in a step, so that its fingerprint is the same in any study."""
        roots = {name: path for own in files.values() for name, path in own.items()}
        return Fingerprints(outlines, roots | {package: _place_of(package) for package in packages})

    found = {}
    for key, step in steps.items():
        words, analyses = words_of(step), working.get(key, [])
        references = [one.reference for one in analyses]
        installed = [one.reference for one in analyses if not (one.is_built_in or one.code)]
        named = filter(None, map(PLUGIN.fullmatch, [*words, *references]))
        own = [name for plugin in named for name in files.get(plugin["digest"], ())]
        fingerprints = following(*(re.split("[.:]", reference)[0] for reference in installed))
        entries = list(entries_of(step, analyses))
        fingerprint, _ = fingerprints.of([*entries, *installed, *own], words)
        modules = [entry.partition(":")[0] for entry in entries if entry.startswith("lamina.")]
        found[key] = StepCode(fingerprint, references, modules)
    return found


def _place_of(package: str) -> Path:
    """Its folder, or the file of a lone module."""
    module = importlib.import_module(package)
    return Path(next(iter(getattr(module, "__path__", [])), None) or str(module.__file__))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
