"""What planning must know of timm, read from its source because importing it takes seconds."""

import ast
import functools
import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path

from lamina.errors import InputError, suggest


@dataclass(frozen=True)
class Published:
    """One set of weights that timm lists for an architecture."""

    name: str
    """With its tag, as in `resnet18.a1_in1k`."""
    repository: str | None
    has_head: bool


def timm_folder() -> Path:
    spec = importlib.util.find_spec("timm")
    if spec is None or spec.origin is None:
        raise InputError("timm is not installed; install lamina with its dependencies")
    return Path(spec.origin).parent


@functools.cache
def architectures(module: str) -> list[str]:
    return re.findall(r"^@register_model\ndef (\w+)", _source(module), flags=re.MULTILINE)


def find_published(module: str, name: str) -> Published | None:
    """The weights with this tag or, with no tag, the first that are on the Hub, which timm too takes by default."""
    architecture, _, tag = name.partition(".")
    listed = [found for found in _published(module) if found.name.partition(".")[0] == architecture]
    if not tag:
        return next((found for found in listed if found.repository), None)
    if name not in (names := [found.name for found in listed]):
        raise InputError(f"timm has no weights '{name}'; {suggest(name, names)}")
    return listed[names.index(name)]


@functools.cache
def _published(module: str) -> list[Published]:
    source = _source(module)
    table = re.search(
        r"^default_cfgs = (?:generate_default_cfgs\()?(\{$.*?^\})", source, flags=re.MULTILINE | re.DOTALL
    )
    entries = ast.parse(table[1] if table else "{}", mode="eval").body
    found = []
    for key, call in zip(entries.keys, entries.values, strict=True) if isinstance(entries, ast.Dict) else ():
        if isinstance(key, ast.Constant) and isinstance(call, ast.Call):
            given = {word.arg: word.value.value for word in call.keywords if isinstance(word.value, ast.Constant)}
            name, hub = str(key.value).strip("*"), given.get("hf_hub_id")
            repository = f"timm/{name}" if hub == "timm/" else str(hub) if hub else None
            found.append(Published(name, repository, given.get("num_classes") != 0))
    return found


def _source(module: str) -> str:
    return (timm_folder() / "models" / f"{module}.py").read_text(encoding="utf-8")
