"""A fingerprint of the code that a step can run, blind to comments, formatting, and where each file lies.

From the step's entry points, it follows imports, and references such as `"lamina.steps.train:run"`. A `Registry` holds
alternatives. An entry counts only if the step's code loads from that registry, and its settings or its code name that
entry. So a new family, or an edit to one that a step does not use, leaves the fingerprint alone.
"""

import ast
import functools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lamina.store.digests import hash_file
from lamina.store.records import digest_of

PACKAGE = Path(__file__).resolve().parents[1]
PLUMBING = (
    *("errors", "lifetime", "store", "steps.job", "steps.runner", "steps.enough"),
    *("study.analysis", "study.document", "study.frozen", "study.plan.build", "study.state", "study.step"),
)
"""Packages and modules that decide whether, where and when a step runs, and not what it gives."""

_REFERENCE = re.compile(r"(?P<module>\w+(\.\w+)+):(?P<name>\w+)")


@dataclass
class _Piece:
    """A module without its registries' entries, or one such entry."""

    text: str
    """With no trace of any module's place."""
    links: list[tuple[str, str, str]] = field(default_factory=list)
    """For each import and reference: the module, the name in it, and what it is called here."""
    words: set[str] = field(default_factory=set)
    loads: set[str] = field(default_factory=set)
    """The names that it calls `load` on, or hands to a function. Some are those of registries."""
    entries: list[tuple[str, str, "_Piece"]] = field(default_factory=list)
    """Each with its registry's name and its own."""


class Fingerprints:
    """Reads each module once."""

    def __init__(self, others: Mapping[str, Path] | None = None) -> None:
        """`others` holds further top-level packages and modules to follow, such as plug-ins, by name."""
        self._roots = {"lamina": PACKAGE, **(others or {})}
        self._find = functools.cache(self._file_of)
        self._reach = functools.cache(self._follow)
        self._read = functools.cache(_read)

    def of(self, references: Iterable[str], words: Collection[str] = ()) -> str:
        """`words` are the names in the step's settings."""
        return self._named(references, words)[0]

    def files(self, references: Iterable[str], words: Collection[str] = ()) -> set[Path]:
        return self._named(references, words)[1]

    def _named(self, references: Iterable[str], words: Collection[str]) -> tuple[str, set[Path]]:
        """Only the words that pick an entry matter, so steps that differ in others share one answer."""
        modules, picked = frozenset(reference.partition(":")[0] for reference in references), frozenset[str]()
        while True:
            digest, files, offered = self._reach(modules, picked)
            if not (more := offered.intersection(words) - picked):
                return digest, files
            picked |= more

    def _follow(self, modules: frozenset[str], picked: frozenset[str]) -> tuple[str, set[Path], set[str]]:
        files = {file for module in modules if (file := self._find(module))}
        waiting, words = [self._read(file, module) for module in modules if (file := self._find(module))], set(picked)
        offers: list[tuple[str, str, _Piece]] = []
        marks, loads = set[str](), set[str]()
        while waiting:
            piece, links = waiting.pop(), set()
            for module, name, alias in piece.links:
                module = f"{module}.{name}" if self._find(f"{module}.{name}") else module
                if file := self._find(module):
                    target = self._read(file, module)
                    waiting += [] if file in files else [target]
                    files.add(file)
                    links.add(f"{alias}={target.text}")
                elif module.partition(".")[0] not in self._roots:
                    links.add(f"{alias}={module}.{name}")
            marks.add(digest_of([piece.text, sorted(links)]))
            words, loads, offers = words | piece.words, loads | piece.loads, offers + piece.entries
            if not waiting:
                waiting = [entry for table, key, entry in offers if table in loads and key in words]
                offers = [(table, key, entry) for table, key, entry in offers if table not in loads or key not in words]
        return digest_of(sorted(marks))[:16], files, {key for table, key, _ in offers if table in loads}

    def _file_of(self, module: str) -> Path | None:
        top, *parts = module.split(".")
        if top not in self._roots or any(f"{module}.".startswith(f"lamina.{part}.") for part in PLUMBING):
            return None
        path = self._roots[top].joinpath(*parts)
        return next(filter(Path.is_file, (path, path / "__init__.py", path.with_suffix(".py"))), None)


def _read(file: Path, module: str) -> _Piece:
    package = module.split(".")[: None if file.name == "__init__.py" else -1]
    return _piece(ast.parse(file.read_bytes()), file, package)


def _piece(tree: ast.AST, file: Path, package: list[str]) -> _Piece:
    piece, templates = _Piece(""), []
    waiting = [tree]
    for node in waiting:
        for part in ("body", "orelse"):
            if isinstance(lines := getattr(node, part, None), list):
                piece.links += [link for line in lines for link in _imports(line, package)]
                lines[:] = filter(_runs, lines)
        match node:
            case ast.Assign([ast.Name(name)], call) | ast.AnnAssign(ast.Name(name), _, call) if table := _table(call):
                for key, value in zip(table.keys, table.values, strict=True):
                    entry = _piece(ast.Tuple([key or value, value], ast.Load()), file, package)
                    piece.entries.append((name, ast.literal_eval(key or value), entry))
                table.keys, table.values = [], []
            case ast.Attribute(ast.Name(name), "load"):
                piece.loads.add(name)
            case ast.Call(function, arguments) if getattr(function, "id", None) not in ("named_in", "suggest"):
                piece.loads.update(argument.id for argument in arguments if isinstance(argument, ast.Name))
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            if found := _REFERENCE.fullmatch(node.value):
                piece.links.append((found["module"], found["name"], found["name"]))
                node.value = found["name"]
            elif node.value.endswith(".html") and (template := file.parent / "templates" / node.value).is_file():
                templates.append(hash_file(template))
            piece.words.add(node.value)
        waiting += ast.iter_child_nodes(node)
    piece.text = digest_of([ast.unparse(tree), templates])
    return piece


def _imports(line: ast.AST, package: list[str]) -> Iterator[tuple[str, str, str]]:
    if isinstance(line, ast.Import):
        yield from ((alias.name, "", alias.asname or "") for alias in line.names)
    elif isinstance(line, ast.ImportFrom):
        above = package[: len(package) + 1 - line.level] if line.level else []
        module = ".".join([*above, *filter(None, [line.module])])
        yield from ((module, alias.name, alias.asname or alias.name) for alias in line.names)


def _runs(line: ast.AST) -> bool:
    """Whether a statement is more than an import, a docstring, or a block for the type checker."""
    if isinstance(line, ast.If) and isinstance(line.test, ast.Name):
        return line.test.id != "TYPE_CHECKING"
    is_docstring = isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
    return not (is_docstring or isinstance(line, ast.Import | ast.ImportFrom))


def _table(value: ast.AST | None) -> ast.Dict | None:
    """The entries of a registry, if they are written out."""
    match value:
        case ast.Call(function, [_, ast.Dict(keys) as table, *_]) if ast.unparse(function).startswith("Registry"):
            return table if all(isinstance(key, ast.Constant) for key in keys) else None
    return None
