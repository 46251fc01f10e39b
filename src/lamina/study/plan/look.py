"""The study's `report`, checked against its axes and metrics."""

from collections.abc import Collection, Mapping, Sequence

from lamina.errors import InputError, suggest
from lamina.study.grid import Level, is_level
from lamina.study.load import Study
from lamina.study.matching import levels_on
from lamina.study.schema.report import Report
from lamina.study.sources import Sources
from lamina.study.titles import Names, names_value

_MOST_BYTES = 200_000


def plan_look(study: Study, metrics: Collection[str], sources: Sources) -> Report:
    """With the style file's text in place of its path. `metrics` are those of the `layers` table."""
    sections = [section for one in study.analyses for section in one.record.sections.values()]
    quantities = [*metrics, *(name for one in sections for name in one.quantities), "validation/loss"]
    quantities += [plugin.label for plugin in study.plugins]
    look, error = study.file.report, study.document.error
    values = {axis: levels_on(axis, study.levels) for axis in study.levels[0] if axis != "seed"}
    axes = [axis.name for axis in study.axes if not axis.is_seed]
    for key, named in (("panels", look.panels or ()), ("order", look.order)):
        if unknown := next((axis for axis in named if axis not in axes), None):
            hint = "seeds are pooled" if unknown == "seed" else suggest(unknown, axes) if axes else "the grid has none"
            raise error(("report", key), f"'{unknown}' is not an axis that figures show; {hint}")
    for axis, wanted in look.order.items():
        for value in wanted:
            if not any(is_level(value, level) for level in values[axis]):
                raise error(
                    ("report", "order", axis), f"no run has the value {value!r}; {suggest(value, values[axis])}"
                )
    if unknown := next((name for name in look.limits if name not in quantities), None):
        raise error(("report", "limits", unknown), f"no figure shows this; {suggest(unknown, quantities)}")
    _check_labels(study, values, quantities)
    return look.model_copy(update={"style": _style(study, sources)})


def _check_labels(study: Study, values: Mapping[str, Sequence[Level]], quantities: Collection[str]) -> None:
    pairs = [(axis, level) for axis, levels in values.items() for level in levels]
    for key in study.file.report.labels:
        if key not in (*values, *quantities) and not any(names_value(key, *pair) for pair in pairs):
            known = [*values, *(str(level) for _, level in pairs), *quantities]
            problem = f"not an axis, a value of one, or a metric; {suggest(key, known)}"
            raise study.document.error(("report", "labels", key), problem)
    names, seen = Names(study.file.report.labels), dict[tuple[str, str], Level]()
    for axis, level in pairs if names.labels else ():
        if (other := seen.setdefault((axis, names.value(axis, level)), level)) != level:
            problem = f"{other!r} and {level!r} of '{axis}' would look the same; give each its own words"
            raise study.document.error(("report", "labels"), problem)


def _style(study: Study, sources: Sources) -> str | None:
    look, text, key = study.file.report, None, "style"
    if look.style is None and look.font is None:
        return None
    from lamina.study.style_file import check_font, read_style

    paths = [] if look.style is None else sources.paths(study.document, ("report", "style"), [look.style])
    try:
        if paths[1:] or any(not path.is_file() or path.stat().st_size > _MOST_BYTES for path in paths):
            raise InputError(f"should name one matplotlib style file, of at most {_MOST_BYTES:,} bytes")
        text = paths[0].read_text("utf-8-sig", "replace") if paths else None
        style, key = read_style(text or ""), "font" if look.font else key
        check_font(style, look.font)
    except InputError as problem:
        raise study.document.error(("report", key), str(problem)) from None
    return text
