"""The analyses of a study: the built-in ones, and those that it names among its plug-ins or installed packages."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, get_args

from pydantic import Field, create_model

from lamina.errors import InputError
from lamina.registry import ANALYSES, resolve
from lamina.study.analysis import Analysis
from lamina.study.document import Document
from lamina.study.plugins import Code, Plugin, PluginLoader
from lamina.study.schema.base import S, Settings, Several
from lamina.study.schema.claims import Claim, Condition, Figure
from lamina.study.schema.resources import Override, Request, Resources
from lamina.study.schema.study import Analyses, StudyFile
from lamina.study.step import KINDS, TABLES

ENTRY_POINTS = "lamina.analyses"
_RESERVED = ("all", "fetch", "track", "publish", "figure", "outdated", "overrides", "where")


@dataclass(frozen=True, eq=False)
class Installed:
    name: str
    reference: str
    """By which a job loads the record: `module:name`, or a plug-in's name in settings."""
    record: Analysis
    code: Code | None = None
    """A plug-in's files."""

    @property
    def is_built_in(self) -> bool:
        return self.reference in ANALYSES.entries.values()


@functools.cache
def built_in() -> tuple[Installed, ...]:
    return tuple(Installed(name, str(place), resolve(str(place))) for name, place in ANALYSES.entries.items())


def find_analyses(document: Document, plugins: Sequence[Plugin]) -> tuple[Installed, ...]:
    """Only what the study names is imported."""
    found, asked = list(built_in()), document.values.get("analyses")
    for name in asked if isinstance(asked, dict) else ():
        try:
            if name not in _keys(found) and (more := _load(name, plugins)):
                _check_names(more, found)
                found.append(more)
        except InputError as error:
            raise document.error(("analyses", name), str(error)) from None
    return tuple(found)


def _keys(analyses: Sequence[Installed]) -> dict[str, Any]:
    return {key: kind for one in analyses for key, kind in one.record.keys(one.name).items()}


def _load(name: str, plugins: Sequence[Plugin]) -> Installed | None:
    plugin = next((plugin for plugin in plugins if plugin.label == name), None)
    try:
        if plugin:
            with PluginLoader({plugin.code.digest: plugin.code}) as loader:
                reference, record = plugin.name, loader.load(plugin.code.digest, plugin.function)
        elif point := next(iter(entry_points(group=ENTRY_POINTS, name=name)), None):
            reference, record = f"{point.module}:{point.attr}", point.load()
        else:
            return None
    except Exception as error:
        raise InputError(f"its code cannot be imported: {type(error).__name__}: {error}") from None
    if not isinstance(record, Analysis):
        raise InputError(f"should name a `lamina.analyses.Analysis`, and is a {type(record).__name__}")
    return Installed(name, reference, record, plugin.code if plugin else None)


def _check_names(new: Installed, others: Sequence[Installed]) -> None:
    """Those of steps and tables become names of rules and files."""
    if twin := next((other for other in others if other.reference == new.reference), None):
        raise InputError(f"is the same analysis as '{twin.name}', and a study takes each once; remove one")
    records = [other.record for other in others]
    steps = {*KINDS, *_RESERVED, *(name for one in records for name in one.steps)}
    tables = {*TABLES, *(name for one in records for name in one.tables)}
    for noun, own, taken in (("step", new.record.steps, steps), ("table", new.record.tables, tables)):
        for name in own:
            if name in taken or not re.fullmatch("[a-z][a-z0-9_]*", name):
                raise InputError(f"cannot call its {noun} '{name}'; choose a new name of a to z, digits and _")
    if taken_keys := new.record.keys(new.name).keys() & _keys(others).keys():
        raise InputError(f"another analysis has the key '{min(taken_keys)}'; rename it")


@functools.cache
def study_schema(analyses: tuple[Installed, ...] = ()) -> type[StudyFile]:
    """`StudyFile` with the keys that these analyses bring, or else the built-in ones."""
    analyses = analyses or built_in()
    records = [one.record for one in analyses]
    keys = {
        key: (kind | None, Field(None, description=next(_about(kind), ""))) for key, kind in _keys(analyses).items()
    }
    requests = {
        name: (Request, Field(Request(), description=f"For the step `{name}`. {kind.summary}"))
        for record in records
        for name, kind in record.steps.items()
        if not kind.asks_as
    }
    override = _extended(Override, requests)
    resources = _extended(Resources, requests, overrides=list[override])  # type: ignore[valid-type]
    figures = tuple(record.claims.figure for record in records if record.claims) or (Figure,)
    figure = create_model("Figure", __base__=figures, __doc__=Figure.__doc__)
    claim = _extended(Claim, {}, figure=figure, given=Several[_extended(Condition, {}, figure=figure)])  # type: ignore[misc]
    sections = {"analyses": _extended(Analyses, keys), "resources": resources}
    return _extended(StudyFile, {}, claims=Several[claim], **sections)  # type: ignore[valid-type]


def _extended(base: type[S], fields: Mapping[str, Any], **retyped: Any) -> type[S]:
    fields = dict(fields)
    for name, kind in retyped.items():
        old = base.model_fields[name]
        default = kind() if isinstance(old.default, Settings) else old.default
        fields[name] = kind, Field(default, description=old.description)
    return create_model(base.__name__, __base__=base, __doc__=base.__doc__, **fields)


def _about(kind: Any) -> Iterator[str]:
    if isinstance(kind, type) and issubclass(kind, Settings):
        yield (kind.__doc__ or "").partition("\n")[0]
    for inner in get_args(kind):
        yield from _about(inner)
