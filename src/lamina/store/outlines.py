"""What a fingerprint needs of each module, read from its source without importing it."""

import ast
import contextlib
import hashlib
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from lamina.store.digests import hash_file
from lamina.store.layout import Results
from lamina.store.records import digest_of, write_atomically

_REFERENCE = re.compile(r"(?P<module>\w+(\.\w+)+):(?P<name>\w+)")
_ONLY_CHECK = ("named_in", "suggest")
_METHODS = {"formulas": "measure"}
"""For a record's further references, the method that runs each."""


@dataclass
class Piece:
    """A module without its registries' entries, or one such entry."""

    text: str
    """A digest, with no trace of any module's place."""
    links: list[tuple[str, str, str]] = field(default_factory=list)
    """For each import and reference: the module, the name in it, and what it is called here."""
    words: set[str] = field(default_factory=set)
    opens: set[str] = field(default_factory=set)
    """The methods that it calls, and the names that it calls `load` on or hands to a function."""
    entries: list["Entry"] = field(default_factory=list)


@dataclass
class Entry:
    gate: str
    """It can run only where some code `opens` this."""
    key: str
    piece: Piece
    is_record: bool
    """Code never picks a record by its name, so a word that happens to be one means nothing."""


_PIECES = TypeAdapter(dict[str, Piece])
_known: dict[str, Piece] = {}
"""By content, so it never goes stale."""


class Outlines:
    """Parsing all of lamina takes a second, so a memo is kept in the results folder."""

    def __init__(self, results: Results) -> None:
        self._path = results.scratch / f"code-{sys.version_info.minor}-{hash_file(Path(__file__))[:8]}.json"
        self._stored, self._used = dict[str, Piece](), dict[str, Piece]()
        with contextlib.suppress(OSError, ValueError):
            self._stored = _PIECES.validate_json(self._path.read_bytes())

    def of(self, file: Path, module: str) -> Piece:
        source, package = file.read_bytes(), module.split(".")[: None if file.name == "__init__.py" else -1]
        key = f"{'.'.join(package)} {hashlib.sha256(source).hexdigest()}"
        self._used[key] = _known[key] = _known.get(key) or self._stored.get(key) or _module(source, package)
        return self._used[key]

    def save(self) -> None:
        if self._used.keys() - self._stored.keys():
            write_atomically(self._path, _PIECES.dump_json(self._used))


def _module(source: bytes, package: list[str]) -> Piece:
    try:
        return _piece(ast.parse(source), package)
    except (SyntaxError, ValueError):  # A user's module that is compiled, or broken: importing it will say so.
        return Piece("")


def _piece(tree: ast.AST, package: list[str]) -> Piece:
    piece, waiting = Piece(""), [tree]
    for node in waiting:
        for part in ("body", "orelse"):
            if isinstance(lines := getattr(node, part, None), list):
                piece.links += [link for line in lines for link in _imports(line, package)]
                lines[:] = filter(_runs, lines)
        match node:
            case ast.Assign([ast.Name(name)], call) | ast.AnnAssign(ast.Name(name), _, call) if table := _table(call):
                piece.entries += _entries(name, table, package)
                table.keys, table.values = [], []
            case ast.Attribute(ast.Name(name) | ast.Attribute(_, name), "load"):
                piece.opens.add(name)
            case ast.Call(function, arguments) if getattr(function, "id", None) not in _ONLY_CHECK:
                piece.opens.update(argument.id for argument in arguments if isinstance(argument, ast.Name))
                piece.opens.add(getattr(function, "attr", ""))
            case ast.Constant(str(text)):
                if found := _REFERENCE.fullmatch(text):
                    piece.links.append((found["module"], found["name"], found["name"]))
                    node.value = found["name"]
                elif re.fullmatch(r"[\w.-]{1,50}", text):
                    piece.words.add(text)
        waiting += ast.iter_child_nodes(node)
    piece.text = digest_of(ast.unparse(tree))
    return piece


def _table(value: ast.AST | None) -> ast.Dict | None:
    """The entries of a registry, if they are written out."""
    match value:
        case ast.Call(function, [_, ast.Dict(keys) as table, *_]) if ast.unparse(function).startswith("Registry"):
            return table if all(isinstance(key, ast.Constant) for key in keys) else None
    return None


def _entries(registry: str, table: ast.Dict, package: list[str]) -> Iterator[Entry]:
    """A record's traits count wherever it is named, and each of its references only where that can run."""
    for key, value in zip(filter(None, table.keys), table.values, strict=True):
        gated = {registry: value}
        if isinstance(value, ast.Call) and value.args:
            gated = {registry: value.args.pop(0), "": value}
            gated |= {_METHODS[word.arg]: word.value for word in value.keywords if word.arg in _METHODS}
            value.keywords = [word for word in value.keywords if word.arg not in _METHODS]
        for gate, part in gated.items():
            yield Entry(gate, ast.literal_eval(key), _piece(ast.Tuple([key, part], ast.Load()), package), "" in gated)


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
