"""A study file as plain values that remember their lines, with `--set` applied."""

import copy
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, cast

import yaml

from lamina.errors import InputError
from lamina.text import encoding_of

KeyPath = tuple[str | int, ...]

MAX_SIZE = 1_000_000
"""Of a study's file in bytes, and of its keys and values in characters, with every alias written out."""
MAX_DEPTH = 50
_TOO_DEEP = f"settings are nested more than {MAX_DEPTH} deep, which is the limit"

COMMAND_LINE = "--config"
_FIXED_KEYS = {("run",), ("analyses",), ("resources",)}
_NUMBERS = {
    "int": r"[-+]?[0-9][0-9_]*",
    "float": r"[-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
}


class _Loader(yaml.SafeLoader):
    """YAML without its traps: `1e-3` is a number, `010` is ten, dates and `12:30` are text, and so is every key."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._size = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}
        """The size and the height of each finished node."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Measures the study as it is read, since a few nested aliases can stand for billions of values."""
        event = cast(Any, self.peek_event())
        before, mark = self._size, event.start_mark
        levels = 1 + (index.value.count(".") if isinstance(index, yaml.ScalarNode) else 0)
        if self._depth + levels > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=_TOO_DEEP, problem_mark=mark)
        self._depth += levels
        node = super().compose_node(parent, index)
        if not isinstance(event, yaml.AliasEvent):
            self._size += 2 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
            self._extents[node] = (self._size - before, self._height(node))
        elif node in self._extents:
            self._size += self._extents[node][0]
        else:
            problem = f"the alias *{event.anchor} lies within its own value, which would never end; remove it"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
        if self._depth + self._extents[node][1] > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=_TOO_DEEP, problem_mark=mark)
        if self._size > MAX_SIZE:
            problem = f"with its aliases written out, the study passes the limit of {MAX_SIZE:,} characters; split it"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
        self._depth -= levels
        return node

    def _height(self, node: yaml.Node) -> int:
        if isinstance(node, yaml.MappingNode):
            return max((1 + self._extents[value][1] for _, value in node.value), default=0)
        items = node.value if isinstance(node, yaml.SequenceNode) else ()
        return max((1 + self._extents[item][1] for item in items), default=0)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep=True) for key, value in node.value}


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":bool", ":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _tag, _pattern in _NUMBERS.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), list("-+.0123456789"))
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value.replace("_", "")))
for _tag in ("binary", "set", "timestamp"):
    del _Loader.yaml_constructors[f"tag:yaml.org,2002:{_tag}"]


@dataclass(frozen=True)
class Change:
    """A value that Snakemake's config lays over a study, as `--set` would."""

    keys: tuple[str, ...]
    value: Any
    origin: str
    """For errors, such as `--config` or a file with its line."""
    folder: Path | None = None
    """That of its file, where a relative path in it starts."""


@dataclass(frozen=True)
class Excerpt:
    """Says that the study is only a part of its file, as a module's config may be. It comes before any change."""

    section: tuple[str, ...]
    without: list[tuple[str, ...]]
    values: dict[str, Any] | None = None
    """In place of the file's, if code made them."""


Override = str | Change | Excerpt
"""Text is `dotted.key=value`."""


@dataclass
class Document:
    path: Path
    values: dict[str, Any]
    lines: dict[KeyPath, int]
    overridden: list[KeyPath] = field(default_factory=list)
    changes: dict[KeyPath, Change] = field(default_factory=dict)
    written: dict[str, Any] = field(init=False)
    """The values before `--set`, which copies whatever it changes below the top."""

    def __post_init__(self) -> None:
        self.written = dict(self.values)

    def error(self, where: KeyPath, problem: str) -> InputError:
        """An error that names the file, the line and the key."""
        key = ".".join(map(str, where))
        # A misspelt section is found above the values that brought it in.
        below = (change for path, change in self.changes.items() if path[: len(where)] == where)
        if change := self._change_at(where) or (next(below, None) if where and where not in self.lines else None):
            return InputError(f"{change.origin}: {key}: {problem}")
        if self.is_overridden(where):
            return InputError(f"{self.path}, with --set: {key}: {problem}")
        line = next((self.lines[where[:n]] for n in range(len(where), 0, -1) if where[:n] in self.lines), None)
        return InputError(f"{self.path}{f', line {line}' if line else ''}: {key}{': ' if key else ''}{problem}")

    def is_overridden(self, where: KeyPath) -> bool:
        return any(where[: len(path)] == path for path in self.overridden)

    def touches(self, *where: str) -> bool:
        """Whether `--set` changes this section, or anything in it."""
        return self.is_overridden(where) or any(path[: len(where)] == where for path in self.overridden)

    def bases(self, where: KeyPath) -> list[Path]:
        """The folders in which a relative path at this key is looked for. One typed in `--set` starts where you are."""
        beside = self.path.absolute().parent
        if (change := self._change_at(where)) and change.folder:
            return [change.folder]
        return [Path.cwd(), beside] if self.is_overridden(where) else [beside]

    def _change_at(self, where: KeyPath) -> Change | None:
        return next((change for path, change in reversed(self.changes.items()) if where[: len(path)] == path), None)


def read_document(path: Path, overrides: Sequence[Override] = ()) -> Document:
    excerpt = next((one for one in overrides if isinstance(one, Excerpt)), None)
    document = _read(path) if excerpt is None else _excerpt(path, excerpt)
    for override in overrides:
        if isinstance(override, Change):
            _lay(document, override)
        elif isinstance(override, str):
            _override(document, override)
    return document


def _excerpt(path: Path, excerpt: Excerpt) -> Document:
    section, depth = excerpt.section, len(excerpt.section)
    whole = _read(path) if excerpt.values is None else Document(path, {}, {})
    try:
        values = copy.deepcopy(reduce(getitem, section, whole.values) if excerpt.values is None else excerpt.values)
        for *above, key in excerpt.without:
            parent = values
            for name in above:
                # A copy, because a YAML alias may share this value with another key.
                parent[name] = parent[name].copy()
                parent = parent[name]
            del parent[key]
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{path} has changed since Snakemake read it; run again") from None
    lines = {where[depth:]: line for where, line in whole.lines.items() if where[:depth] == section}
    return Document(path, ({"name": section[-1]} if section else {}) | values, lines)


def _read(path: Path) -> Document:
    try:
        if (size := path.stat().st_size) > MAX_SIZE:
            raise InputError(
                f"{path} has {size:,} bytes, and a study's limit is {MAX_SIZE:,}; check the path, or split it"
            )
        values, lines = _parse(_decode(path.read_bytes(), path), str(path))
    except OSError as error:
        raise InputError(f"cannot read the study {path}: {error.strerror}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path}: a study is a mapping with `datasets`, `models` and `run`; `lamina init` writes one")
    return Document(path, values, lines)


def parse_value(text: str) -> Any:
    """A value from the command line, read as it would be in the file."""
    return _parse(text, f"'{text[:80]}{'…' * (len(text) > 80)}'")[0]


def _decode(raw: bytes, path: Path) -> str:
    if (encoding := encoding_of([raw])) is None:
        raise InputError(f"{path} is not text; a study is a YAML file")
    return raw.decode(encoding, errors="replace")


def _parse(text: str, origin: str) -> tuple[Any, dict[KeyPath, int]]:
    lines: dict[KeyPath, int] = {}
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None, lines
        _index(root, (), lines, set())
        return loader.construct_document(root), lines
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cure = _cure(text, error)
        raise InputError(f"{origin}{line}: {' '.join(filter(None, [error.context, error.problem]))}{cure}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{origin}: not valid YAML: {error}") from None


def _cure(text: str, error: yaml.MarkedYAMLError) -> str:
    """For what comes with text that is pasted from a page or a chat."""
    if "'\\t'" in str(error.problem):
        return "; indent with spaces, not tabs"
    if re.search(r"^```", text, re.MULTILINE):
        return "; remove the lines of ``` around the study"
    if found := re.search(r"(^ *|:|-)\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, found.end()) + 1
        return f"; line {line} has a no-break space, so type a plain one there"
    return ""


def _index(node: yaml.Node, where: KeyPath, lines: dict[KeyPath, int], seen: set[int]) -> None:
    """Record the line of every key, and refuse a repeated one, which YAML would drop in silence."""
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        for position, item in enumerate(node.value):
            lines[*where, position] = item.start_mark.line + 1
            _index(item, (*where, position), lines, seen)
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be plain text", problem_mark=key.start_mark)
            if first := lines.get((*where, key.value)):
                problem = f"the key '{key.value}' is repeated (first on line {first}); keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[*where, key.value] = key.start_mark.line + 1
            _index(value, (*where, key.value), lines, seen)


def _override(document: Document, override: str) -> None:
    dotted, equals, text = override.partition("=")
    if not equals or not dotted:
        raise InputError(f"--set {override}: write KEY=VALUE, as in --set run.train.lr=1e-3")
    parts = dotted.strip().split(".")
    if len(parts) > MAX_DEPTH:
        raise InputError(f"--set {dotted[:80]}…: {_TOO_DEEP}")
    where = _put(document, [parts], parse_value(text), f"--set {override}")
    document.changes = {path: change for path, change in document.changes.items() if path[: len(where)] != where}


def _lay(document: Document, change: Change) -> None:
    keys = [key.split(".") for key in change.keys]
    where = _put(document, keys, copy.deepcopy(change.value), change.origin, is_in_file=change.origin != COMMAND_LINE)
    document.changes[where] = change


def _put(document: Document, keys: list[list[str]], value: Any, origin: str, is_in_file: bool = False) -> KeyPath:
    """`keys` are nested in each other, and each is split at its dots. Returns where the value went."""
    where: KeyPath = ()
    parent: Any = document.values
    parts: list[str] = []
    while True:
        is_nested = not parts and bool(where)
        parts, keys = (parts, keys) if parts else (keys[0], keys[1:])
        key, rest = _next_key(parent, parts, where, origin)
        # A new nested key is one name, such as an axis's or a model's, unless it stands directly under fixed keys.
        if is_nested and isinstance(parent, dict) and key not in parent and where not in _FIXED_KEYS:
            key, rest = ".".join(parts), []
        where, parts = (*where, key), rest
        if not parts and not keys:
            # In the file, an analysis with nothing after it is asked for. Here, null can only mean the opposite.
            parent[key] = False if value is None and where[:-1] == ("analyses",) and not is_in_file else value
            break
        child = parent[key] if isinstance(key, int) else parent.get(key)
        if not isinstance(child, dict | list | None):
            raise InputError(f"{origin}: {'.'.join(map(str, where))} is a single value, with no keys in it")
        # A copy, because a YAML alias may share this value with another key.
        parent[key] = {} if child is None else child.copy()
        parent = parent[key]
    document.overridden.append(where)
    return where


def _next_key(parent: Any, parts: list[str], where: KeyPath, origin: str) -> tuple[str | int, list[str]]:
    """Keys can hold dots (an axis, a model's name), so the longest one that exists wins."""
    if isinstance(parent, list):
        if not parts[0].isdecimal() or int(parts[0]) >= len(parent):
            raise InputError(f"{origin}: '{parts[0]}' is not a position in a list of {len(parent)}, from 0")
        return int(parts[0]), parts[1:]
    for count in range(len(parts), 0, -1):
        if (key := ".".join(parts[:count])) in parent:
            return key, parts[count:]
    return (".".join(parts), []) if where == ("grid",) else (parts[0], parts[1:])
