"""The user's own modules that a file imports, directly or not, found without running it."""

import ast
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import lamina

_LIBRARIES = [Path(path).resolve() for path in (sysconfig.get_path("stdlib"), *lamina.__path__)]
_LOAD_BY_NAME = frozenset({"import_module", "__import__", "run_module", "run_path", "spec_from_file_location"})


def is_own(path: Path) -> bool:
    """Whether a module is the user's own: neither installed, nor Python's, nor lamina's."""
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return not installed and not any(path.is_relative_to(library) for library in _LIBRARIES)


def own_imports(file: Path) -> tuple[list[Path], set[str]]:
    """The files, in the order of their first mention, and the names of all modules that they and `file` import.

    Modules are looked for beside `file`, in the folders that these files add to `sys.path`, and where Python looks.
    """
    files, roots, names = [file], [file.parent, file.resolve().parent], set[str]()
    for current in files:
        try:
            tree = ast.parse(current.read_bytes(), current)
        except (SyntaxError, ValueError):  # Compiled, or broken: importing it will say so.
            continue
        roots += [folder for folder in _added_folders(tree, current) if folder not in roots]
        found = list(_loaded_by_name(tree, current, roots))
        for name, level in _imported(tree):
            if not level:
                names.add(name)
            found += _files(name, current.parents[level - 1 : level] if level else [*roots, *_python_finds(name)])
        files += [
            path for path in dict.fromkeys(path.resolve() for path in found) if path not in files and is_own(path)
        ]
    return files[1:], names


def _imported(tree: ast.AST) -> Iterator[tuple[str, int]]:
    """Each dotted name, and the dots before it. In `from a import b`, b may be a module too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+:\w+", str(node.value), re.ASCII):
            yield str(node.value).partition(":")[0].lstrip("."), 0
        elif isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or "", node.level
            yield from ((f"{node.module or ''}.{alias.name}".lstrip("."), node.level) for alias in node.names)


def _files(name: str, roots: Sequence[Path]) -> Iterator[Path]:
    """Those of a module, and of the packages that hold it."""
    parts = name.split(".")
    for root in roots:
        for stem in (root.joinpath(*parts[:length]) for length in range(1, len(parts) + 1)):
            modules = (Path(f"{stem}{suffix}") for suffix in (".py", *EXTENSION_SUFFIXES))
            yield from filter(Path.is_file, (stem / "__init__.py", *modules))


def _python_finds(name: str) -> list[Path]:
    """On `PYTHONPATH`, or in an editable install. Finding a name with no dot imports nothing."""
    try:
        spec = importlib.util.find_spec(name.partition(".")[0])
    except (ImportError, ValueError):
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""] * spec.has_location) if spec else []
    return [path.parent for place in places if place and is_own(path := Path(place).resolve())]


def _added_folders(tree: ast.AST, file: Path) -> list[Path]:
    """A guess that errs towards more: what the file's short texts name, from its folder and from those above it."""
    if not any(
        isinstance(node, ast.Attribute) and ast.unparse(node) in ("sys.path", "site.addsitedir")
        for node in ast.walk(tree)
    ):
        return []
    texts = [text for text in _texts(tree) if 0 < len(text.encode()) < 200 and text.isprintable()]
    folders = list(file.parents[:3])
    for _ in range(2):
        folders += [path.resolve() for folder in folders for text in texts if (path := folder / text).is_dir()]
    return list(dict.fromkeys(folders))


def _loaded_by_name(tree: ast.AST, file: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """What `importlib` or `runpy` may load: the modules that the file's texts name, or else all that lie beside it."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for call in (call for call in calls if ast.unparse(call.func).rpartition(".")[2] in _LOAD_BY_NAME):
        names = [text.removesuffix(".py").replace("/", ".") for text in _texts(call)]
        names = [name for name in names if all(map(str.isidentifier, name.split(".")))]
        yield from (path for name in names for path in _files(name, [*roots, *_python_finds(name)]))
        if not call.args or not all(isinstance(argument, ast.Constant) for argument in call.args):
            packages = [
                file.parent / text.partition(".")[0] for text in _texts(call) if text.partition(".")[0].isidentifier()
            ]
            yield from (path for folder in (file.parent, *packages) for path in sorted(folder.glob("*.py")))


def _texts(tree: ast.AST) -> list[str]:
    return [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def loaded_from(name: str) -> Path | None:
    """The file of a module that this process has imported."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return Path(file).resolve() if file else None
