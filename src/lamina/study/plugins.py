"""A user's own functions: found and pinned when the study is loaded, and run only inside jobs."""

import ast
import hashlib
import sys
import types
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lamina.errors import InputError, suggest
from lamina.study.document import Document
from lamina.study.sources import find_paths


@dataclass(frozen=True)
class Plugin:
    label: str
    path: Path
    function: str
    digest: str

    @property
    def name(self) -> str:
        """What settings hold in place of the label; see `lamina.registry.PLUGIN`."""
        return f"{self.function}@{self.digest}"


def find_plugins(document: Document) -> list[Plugin]:
    section = document.values.get("plugins")
    return [_find(document, label, text) for label, text in section.items()] if isinstance(section, dict) else []


def load_plugin(paths: Mapping[str, str], digest: str, function: str) -> Any:
    """The bytes that are checked are the bytes that run."""
    name, path = f"lamina_plugin_{digest}", Path(paths[digest])
    if name not in sys.modules:
        try:
            source = path.read_bytes()
            unchanged = _digest(source) == digest
        except OSError:
            unchanged = False
        if not unchanged:
            raise InputError(f"{path} changed or moved after the study was planned; run again")
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(path)
        exec(compile(source, path, "exec"), module.__dict__)
    return getattr(sys.modules[name], function)


def _find(document: Document, label: str, reference: object) -> Plugin:
    where = ("plugins", label)
    file, _, function = str(reference).rpartition(":")
    if not file or not function.isidentifier():
        raise document.error(where, f"write the plug-in as file.py:function, not {reference!r}")
    try:
        path = find_paths(file, document.bases(where))[0]
        source = path.read_bytes()
        tree = ast.parse(source, file)
    except (OSError, SyntaxError) as error:
        raise document.error(where, str(error)) from None
    defined = [node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    defined += [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    if function not in defined:
        raise document.error(where, f"{file} does not define '{function}'; {suggest(function, defined)}")
    return Plugin(label, path, function, _digest(source))


def _digest(source: bytes) -> str:
    """Of the text, whatever its line endings. A parsed form would differ between Python versions, and ids with it."""
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:16]
