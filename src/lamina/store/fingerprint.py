"""A fingerprint of lamina's own code, blind to comments, docstrings and formatting."""

import ast
import functools
from collections.abc import Iterable
from pathlib import Path

from lamina.store.digests import files_under, hash_file
from lamina.store.records import digest_of

PACKAGE = Path(__file__).resolve().parents[1]


def fingerprint(parts: Iterable[str]) -> str:
    """`parts` are packages or modules of lamina, such as `training` or `steps.train`."""
    return digest_of({part: _part(part) for part in parts})[:16]


@functools.cache
def _part(name: str) -> dict[str, str]:
    path = PACKAGE.joinpath(*name.split("."))
    files = files_under(path) if path.is_dir() else [path.with_suffix(".py")]
    return {
        file.relative_to(PACKAGE).as_posix(): digest_of(essence(file.read_bytes()))
        if file.suffix == ".py"
        else hash_file(file)
        for file in files
    }


def essence(source: bytes) -> str:
    """Python source without what cannot change a result."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                line for line in body if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
    return ast.unparse(tree)
