"""A user's own functions: found and pinned when the study is loaded, and, but for analyses, run only inside jobs."""

import ast
import contextlib
import hashlib
import importlib.util
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lamina.errors import InputError, suggest
from lamina.store.records import digest_of
from lamina.study.document import Document
from lamina.study.imports import is_own, loaded_from, own_imports
from lamina.study.sources import find_paths


@dataclass(frozen=True)
class Code:
    """A plug-in's file, and the user's own modules that it imports."""

    files: dict[str, str]
    """The digest of each, with the plug-in's own file first."""
    imports: list[str]
    """The names of all modules that they import."""

    @property
    def digest(self) -> str:
        own, *imported = self.files.values()
        return digest_of([own, *imported])[:16] if imported else own


@dataclass(frozen=True)
class Plugin:
    label: str
    code: Code
    function: str

    @property
    def name(self) -> str:
        """What settings hold in place of the label; see `lamina.registry.PLUGIN`."""
        return f"{self.function}@{self.code.digest}"


def find_plugins(document: Document) -> list[Plugin]:
    section = document.values.get("plugins")
    return [_find(document, label, text) for label, text in section.items()] if isinstance(section, dict) else []


class PluginLoader(contextlib.ExitStack):
    """Runs plug-ins in a job, and makes sure that what ran is what the step's id holds."""

    def __init__(self, codes: Mapping[str, Code]) -> None:
        super().__init__()
        self._codes = codes
        self._modules: dict[str, types.ModuleType] = {}

    def load(self, digest: str, function: str) -> Any:
        if digest not in self._modules:
            path = Path(next(iter(self._codes[digest].files)))
            source = _checked_source(self._codes[digest])
            self.enter_context(importable([self._codes[digest]]))
            name = f"lamina_plugin_{digest}"
            module = self._modules[digest] = sys.modules[name] = types.ModuleType(name)
            module.__file__ = str(path)
            exec(compile(source, path, "exec"), module.__dict__)
        return getattr(self._modules[digest], function)

    def check(self) -> None:
        """At the end of the work, since a function may import late."""
        for code in (self._codes[digest] for digest in self._modules):
            if len(code.files) > 1:
                _checked_source(code)
            for path in filter(None, map(loaded_from, code.imports)):
                if is_own(path) and str(path) not in code.files:
                    problem = f"{next(iter(code.files))} imports {path}, where lamina would miss an edit"
                    raise InputError(f"{problem}; put that beside the plug-in, or its folder on PYTHONPATH")


@contextlib.contextmanager
def importable(codes: Sequence[Code]) -> Iterator[None]:
    """The modules beside these plug-ins are found only within this, since another study's may have the same names."""
    before = list(sys.path)
    _forget(codes)
    sys.path += [str(Path(next(iter(code.files))).parent) for code in codes]
    try:
        yield
    finally:
        sys.path[:] = before
        _forget(codes)


def _forget(codes: Sequence[Code]) -> None:
    """This process may have imported the user's modules before an edit, or others of the same names."""
    loaded = {name: loaded_from(name) for code in codes for name in code.imports}
    packages = {name.partition(".")[0] for name, path in loaded.items() if path and is_own(path)}
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]
    # Python trusts its bytecode for as long as the source keeps its size, and its time to the second.
    for file in (file for code in codes for file in code.files):
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(file)).unlink()


def _checked_source(code: Code) -> bytes:
    sources = []
    for name, digest in code.files.items():
        if not Path(name).is_file() or _digest(source := Path(name).read_bytes()) != digest:
            raise InputError(f"{name} changed or moved after the study was planned; run again")
        sources.append(source)
    return sources[0]


def _find(document: Document, label: str, reference: object) -> Plugin:
    where = ("plugins", label)
    file, _, function = str(reference).rpartition(":")
    if not file or not function.isidentifier():
        raise document.error(where, f"write the plug-in as file.py:function, not {reference!r}")
    try:
        path = find_paths(file, document.bases(where))[0]
        tree = ast.parse(path.read_bytes(), file)
        imported, names = own_imports(path)
        code = Code({str(one): _digest(one.read_bytes()) for one in (path, *imported)}, sorted(names))
    except (OSError, SyntaxError) as error:
        raise document.error(where, str(error)) from None
    defined = [node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    defined += [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    defined += [node.asname or node.name for node in ast.walk(tree) if isinstance(node, ast.alias)]
    if function not in defined:
        raise document.error(where, f"{file} does not define '{function}'; {suggest(function, defined)}")
    return Plugin(label, code, function)


def _digest(source: bytes) -> str:
    """Of the text, whatever its line endings. A parsed form would differ between Python versions, and ids with it."""
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:16]
