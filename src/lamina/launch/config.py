"""A study from Snakemake's `config`.

By then Snakemake has merged the files, read `1e-3` as text, and made text of every nested `--config` value. So each
value is traced back to the file or the argument that gave it, and read again from there as lamina reads it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from snakemake.cli import parse_config
from snakemake.common.configfile import load_configfile

from lamina.errors import InputError
from lamina.shipped import DEFAULT_STUDY
from lamina.study.document import COMMAND_LINE, Change, Excerpt, KeyPath, Override, parse_value, read_document
from lamina.study.load import Study, find_study, load_study

_NOT_THE_STUDY_S = ("results", "study", "pathvars")
_REQUIRED = ("datasets", "models")
_ABSENT = object()


@dataclass(frozen=True)
class Source:
    """A config file or one entry of `--config`, as each program reads it."""

    theirs: Mapping[Any, Any]
    ours: Mapping[str, Any]
    file: Path | None = None
    lines: Mapping[KeyPath, int] = field(default_factory=dict)

    def find(self, path: Sequence[Any]) -> tuple[Any, tuple[str, ...], Any]:
        """At Snakemake's keys: its value, lamina's spelling of the keys, and lamina's value."""
        theirs: Any = self.theirs
        ours: Any = self.ours
        keys: list[str] = []
        for key in path:
            if not isinstance(theirs, Mapping) or key not in theirs:
                return _ABSENT, (), None
            if not isinstance(ours, Mapping) or len(ours) != len(theirs):
                ours = _typed(theirs)
            keys.append(list(ours)[list(theirs).index(key)])
            theirs, ours = theirs[key], ours[keys[-1]]
        return theirs, tuple(keys), ours


def read_sources(files: Sequence[Path], arguments: Sequence[str]) -> list[Source]:
    """Later ones win."""
    sources = []
    for file in files:
        document = read_document(file)
        theirs = load_configfile(file)
        is_template = "__use_yte__" in document.values
        sources.append(Source(theirs, _typed(theirs) if is_template else document.values, file, document.lines))
    for argument in arguments:
        key, _, text = argument.partition("=")
        try:
            theirs = parse_config([argument])
        except ValueError:
            raise InputError(f"--config {argument}: write KEY=VALUE, as in 'run={{train.lr: 1e-3}}'") from None
        sources.append(Source(theirs, {key: text if key in _NOT_THE_STUDY_S else parse_value(text)}))
    return sources


def changes_in(
    config: Mapping[Any, Any], sources: Sequence[Source], section: Sequence[Any] = (), base: Source | None = None
) -> list[Change]:
    """The values of `config` that do not come from `base`. `section` is where `config` lies in the sources."""
    ranked = []
    for path, value in _leaves({key: value for key, value in config.items() if key not in _NOT_THE_STUDY_S}):
        change = Change(tuple(map(str, path)), _typed(value), "the Snakefile's config")
        rank, source = _giver(sources, (*section, *path), value)
        if source:
            _, keys, ours = source.find((*section, *path))
            line = f", line {source.lines[keys]}" if keys in source.lines else ""
            origin = f"{source.file}{line}" if source.file else COMMAND_LINE
            change = Change(keys[len(section) :], ours, origin, source.file.absolute().parent if source.file else None)
        if source is None or source is not base:
            ranked.append((rank, change))
    return [change for _, change in sorted(ranked, key=lambda pair: pair[0])]


def own_setting(config: Mapping[Any, Any], sources: Sequence[Source], key: str) -> str | None:
    """`results` or `study`, as it was typed."""
    if config.get(key) is None:
        return None
    source = _giver(sources, [key], config[key])[1]
    return str(source.ours[key] if source and not source.file else config[key])


def study_of(workflow: Any) -> tuple[Study, str | None]:
    """The study of the Snakefile or the module that is being read, and its results folder if the config names one."""
    settings, modifier = workflow.config_settings, workflow.modifier
    config, section = workflow.config, _section_of(workflow.config, workflow.modifier_stack[0].globals["config"])
    # Those of `configfile:` directives come after the command line's in Snakemake's list, but give way to them.
    files = [*map(Path, workflow.configfiles[len(settings.configfiles) :]), *settings.configfiles]
    if not (modifier.is_main_snakefile() or modifier.skip_configfile):  # A module with no `config:`.
        config, section, files = settings.overwrite_config, (), settings.configfiles
    if section is None:
        section, files = (), []
    sources = read_sources(files, settings.config_args or ())
    results = own_setting(config, sources, "results")

    if name := own_setting(config, sources, "study"):
        return load_study(find_study(name), changes_in(config, sources, section)), results
    in_files = [[s for s in sources if s.file and s.find((*section, key))[0] is not _ABSENT] for key in _REQUIRED]
    is_whole = all(
        key in config and (holders or key not in settings.config)
        for key, holders in zip(_REQUIRED, in_files, strict=True)
    )
    if not is_whole and not modifier.skip_configfile:
        default = next(path for path in (Path("config/config.yaml"), DEFAULT_STUDY) if _is_a_study(path))
        return load_study(default, changes_in(config, sources, section)), results

    base = next((source for source in sources if any(source in holders for holders in in_files)), None)
    overrides: list[Override]
    if base and base.file:
        theirs, keys, ours = base.find(section)
        without = [base.find((*section, *path))[1][len(keys) :] for path in _dropped(theirs, config)]
        is_template = "__use_yte__" in read_document(base.file).values
        overrides = [Excerpt(keys, without, ours if is_template else None)] * bool(keys or without or is_template)
        return load_study(base.file, [*overrides, *changes_in(config, sources, section, base)]), results
    values = _typed({key: value for key, value in config.items() if key not in _NOT_THE_STUDY_S})
    typed = [change for change in changes_in(config, sources, section) if change.origin == COMMAND_LINE]
    excerpt = Excerpt((), [], {"name": modifier.namespace or "study"} | values)
    place = f"the config of the module {modifier.namespace}" if modifier.namespace else "the Snakefile's config"
    return load_study(Path(place), [excerpt, *typed]), results


def _is_a_study(path: Path) -> bool:
    return path.is_file() and all(key in read_document(path).values for key in _REQUIRED)


def _section_of(config: Mapping[Any, Any], whole: Mapping[Any, Any]) -> tuple[Any, ...] | None:
    """Where a module's config lies in the workflow's. By identity: equal text in another folder means other files."""
    if config is whole or any(
        isinstance(whole.get(key), Mapping) and whole[key] is config.get(key) for key in _REQUIRED
    ):
        return ()
    inner = {key: value for key, value in whole.items() if isinstance(value, Mapping)}
    # A YAML alias may share one study's data sets with another.
    for key in sorted(inner, key=lambda key: inner[key] is not config):
        if (below := _section_of(config, inner[key])) is not None:
            return (key, *below)
    return None


def _giver(sources: Sequence[Source], path: Sequence[Any], value: Any) -> tuple[int, Source | None]:
    """The source that gave this value, with its place in the order. None if the Snakefile's own code did."""
    for rank, source in reversed(list(enumerate(sources))):
        if type(found := source.find(path)[0]) is type(value) and found == value:
            return rank, source
    return len(sources), None


def _leaves(values: Mapping[Any, Any]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from (((key, *path), leaf) for path, leaf in _leaves(value))
        else:
            yield (key,), value


def _dropped(written: Mapping[Any, Any], config: Mapping[Any, Any], top: bool = True) -> Iterator[tuple[Any, ...]]:
    for key, value in written.items():
        if key not in config or (top and key in _NOT_THE_STUDY_S):
            yield (key,)
        elif isinstance(value, Mapping) and isinstance(config[key], Mapping):
            yield from ((key, *path) for path in _dropped(value, config[key], top=False))


def _typed(value: Any) -> Any:
    """For a value whose source is unknown: text is a number only where PyYAML would have missed one, as in `1e-3`."""
    if isinstance(value, Mapping):
        return {str(key): _typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_typed(item) for item in value]
    if isinstance(value, str) and value and not value.strip("0123456789.eE+-") and value[-1].isdigit():
        number = parse_value(value)
        return number if isinstance(number, float) and isinstance(yaml.safe_load(value), str) else value
    return value if isinstance(value, str | int | float | None) else str(value)
