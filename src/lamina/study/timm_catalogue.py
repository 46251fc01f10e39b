"""What planning must know of timm. Importing it takes seconds, so another process asks once for each version."""

import contextlib
import functools
import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from lamina.errors import InputError, suggest
from lamina.store.records import write_atomically

_ASK = """
import json, timm
from timm.models import get_arch_pretrained_cfgs as listed
print(json.dumps({
    name: [module, [[full, about.hf_hub_id, bool(about.num_classes)] for full, about in listed(name).items()]]
    for module in timm.list_modules() for name in timm.list_models(module=module)
}))
"""


class Published(NamedTuple):
    name: str
    """With its tag, as in `resnet18.a1_in1k`."""
    repository: str | None
    has_head: bool


@functools.cache
def catalogue() -> dict[str, Any]:
    """For each architecture, its module and its weights, the default first."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lamina")
    path = folder / f"timm-{importlib.metadata.version('timm')}.json"
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(path.read_bytes()))
    asked = subprocess.run([sys.executable, "-P", "-c", _ASK], capture_output=True, text=True)
    if asked.returncode:
        raise InputError(f"timm cannot be imported ({asked.stderr.strip()[-200:]}); install lamina again")
    answer = asked.stdout.splitlines()[-1]
    with contextlib.suppress(OSError):
        write_atomically(path, answer.encode())
    return dict(json.loads(answer))


def find_published(name: str) -> Published | None:
    """The weights with this tag or, with no tag, the first that are on the Hub, which timm too takes by default."""
    architecture, _, tag = name.partition(".")
    listed = {found[0]: Published(*found) for found in catalogue()[architecture][1]}
    if tag and name not in listed:
        raise InputError(f"timm has no weights '{name}'; {suggest(name, listed)}")
    return listed[name] if tag else next((found for found in listed.values() if found.repository), None)
