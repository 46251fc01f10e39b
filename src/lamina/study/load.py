"""Reading and checking a study."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from lamina.errors import InputError, suggest
from lamina.shipped import shipped_sets, shipped_studies
from lamina.study.analyses import Installed, find_analyses, study_schema
from lamina.study.checkpoints import expand_checkpoints
from lamina.study.configs import Config, Levels, resolve_cell
from lamina.study.document import Change, Document, Override, parse_value, read_document
from lamina.study.grid import RUN_COLUMNS, Axis, expand_grid
from lamina.study.idle import idle_settings, is_read
from lamina.study.keys import advice
from lamina.study.matching import check_conditions, satisfies
from lamina.study.plugins import Plugin, find_plugins
from lamina.study.schema.base import validate
from lamina.study.schema.study import StudyFile


@dataclass(frozen=True)
class Study:
    document: Document
    file: StudyFile
    plugins: list[Plugin]
    analyses: tuple[Installed, ...]
    axes: list[Axis]
    configs: list[Config]
    """One for each cell. Cells that come out the same become one run when the study is planned."""
    levels: list[Levels]
    """The levels of every cell, also of those that `only` leaves out."""
    left_out: list[Levels]
    """Those of the cells that `only` leaves out."""
    overrides: tuple[Override, ...]
    only: tuple[str, ...]
    """The conditions that narrowed the grid."""


def find_study(name: str | Path) -> Path:
    """A file, or the name of a shipped study."""
    path, shipped = Path(name), shipped_studies()
    if path.is_file():
        return path
    if str(name) in shipped:
        return shipped[str(name)]
    beside = [str(other) for other in sorted(path.parent.glob("*.y*ml"))]
    hint = suggest(name, [*beside, *shipped_sets(), *shipped])
    raise InputError(f"'{name}' is neither a study file nor a shipped study; {hint}")


def load_studies(names: Sequence[str], overrides: Sequence[str | Change] = (), only: Sequence[str] = ()) -> list[Study]:
    """A name may stand for a set of shipped studies."""
    sets = {name: paths for name, paths in shipped_sets().items() if not Path(name).is_file()}
    paths = list(dict.fromkeys(path for name in names for path in sets.get(name) or [find_study(name)]))
    own: dict[Path, list[Override]] = {path: [] for path in paths}
    written = {path: read_document(path).values for path in paths} if overrides else {}
    for override in overrides:
        # Pointing one data set at local files must not add half a data set to the studies that do not use it.
        for path in [path for path in paths if _defines(written[path], override)] or paths:
            own[path].append(override)
    return [load_study(path, own[path], only) for path in paths]


def _defines(values: Mapping[str, Any], override: str | Change) -> bool:
    dotted = override.partition("=")[0] if isinstance(override, str) else ".".join(override.keys)
    section, _, rest = dotted.partition(".")
    defined = values.get(section) if section in ("datasets", "models") else None
    return isinstance(defined, dict) and any(f"{rest}.".startswith(f"{name}.") for name in defined)


def load_study(path: Path, overrides: Sequence[Override] = (), only: Sequence[str] = ()) -> Study:
    """`overrides` are `dotted.key=value` and `only` are `axis=value`, as on the command line."""
    document = read_document(path, overrides)
    plugins = find_plugins(document)
    analyses = find_analyses(document, plugins)
    file, axes, configs = _resolve(document, plugins, analyses)
    _refuse_idle_settings(document, plugins, file, configs)
    axes, configs = expand_checkpoints(axes, configs)
    levels = [config.levels(axes) for config in configs]
    kept = _narrow(path, levels, only)
    left_out = [row for row, is_kept in zip(levels, kept, strict=True) if not is_kept]
    return Study(
        document,
        file,
        plugins,
        analyses,
        axes,
        list(compress(configs, kept)),
        levels,
        left_out,
        tuple(overrides),
        tuple(only),
    )


def _resolve(
    document: Document, plugins: Sequence[Plugin], analyses: tuple[Installed, ...]
) -> tuple[StudyFile, list[Axis], list[Config]]:
    names, schema = {plugin.label: plugin.name for plugin in plugins}, study_schema(analyses)
    values = {"name": document.path.stem} | document.values
    file = validate(schema, values, document.error, names, partial(advice, document, schema=schema))
    axes, cells = expand_grid(document, file.grid)
    columns = {*RUN_COLUMNS, *(name for one in analyses for name in one.record.columns)}
    if taken := next((axis.name for axis in axes if axis.named and axis.name in columns), None):
        raise document.error(("grid", taken), f"the runs table already has a column '{taken}'; rename the axis")
    _refuse_shadowed_overrides(document, axes)
    return file, axes, [resolve_cell(document, file, cell, names) for cell in cells]


def _refuse_idle_settings(
    document: Document, plugins: Sequence[Plugin], file: StudyFile, configs: Sequence[Config]
) -> None:
    """Not those that the study as written would read: `--set` may narrow it to runs that do not."""
    idle = list(idle_settings(file, configs))
    if idle and document.overridden:
        with contextlib.suppress(InputError):  # A file may be complete only with what `--set` adds.
            plain = Document(document.path, document.written, document.lines)
            written, _, runs = _resolve(plain, plugins, find_analyses(plain, plugins))
            anyway = {(one.place, one.key) for one in idle_settings(written, runs)}
            idle = [one for one in idle if (one.place, one.key) in anyway or not is_read(one.key, written, runs)]
    if idle:
        raise document.error(idle[0].place, idle[0].problem)


def _refuse_shadowed_overrides(document: Document, axes: list[Axis]) -> None:
    for where in document.overridden:
        dotted = ".".join(map(str, where[1:]))
        for axis in axes:
            in_every_cell = all(dotted in choice.settings and choice.where[1] != "include" for choice in axis.choices)
            if where[0] == "run" and in_every_cell:
                cure = "edit that axis" if axis.named else f"use --set 'grid.{axis.name}=[...]' or --only"
                raise document.error(where, f"would have no effect, since the axis '{axis.name}' sets it; {cure}")


def _narrow(path: Path, levels: list[Levels], only: Sequence[str]) -> list[bool]:
    """Whether each cell is kept. Values of one axis are alternatives; different axes must all hold."""
    conditions: dict[str, list[object]] = {}
    for text in only:
        axis, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--only {text}: write AXIS=VALUE, as in --only seed=0")
        is_label = any(row.get(axis) == value for row in levels)
        conditions.setdefault(axis, []).append(value if is_label else parse_value(value))
    check_conditions(conditions, levels, lambda axis, problem: InputError(f"{path}: --only {axis}: {problem}"))
    kept = [satisfies(row, conditions) for row in levels]
    if not any(kept):
        raise InputError(f"{path}: no run has {' and '.join(only)}")
    return kept
