"""What planning must know of timm and transformers. Importing one takes seconds, so another process asks it once."""

import contextlib
import functools
import importlib.metadata
import json
import os
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from lamina.errors import InputError, suggest
from lamina.store.records import write_atomically

_ASK = {
    "timm": """
import importlib, inspect, json, timm
from timm.models import get_arch_pretrained_cfgs as listed

def has_one_width(module):
    own = vars(importlib.import_module(f"timm.models.{module}")).values()
    takes = [inspect.signature(one).parameters for one in own if hasattr(one, "forward_head") and inspect.isclass(one)]
    counts = [given[key] for given in takes for key in ("depth", "num_blocks") if key in given]
    return any(int in (one.annotation, type(one.default)) for one in counts)

print(json.dumps({
    name: [module, [[full, about.hf_hub_id, bool(about.num_classes)] for full, about in listed(name).items()], even]
    for module in timm.list_modules() for even in [has_one_width(module)] for name in timm.list_models(module=module)
}))
""",
    "transformers": """
import json
from transformers import CONFIG_MAPPING
from transformers.models.auto import modeling_auto

def types(*tasks):
    return [kind for task in tasks for kind in getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES")]

def of_images(kind):
    config = CONFIG_MAPPING[kind]
    config = config.sub_configs.get("vision_config", config)
    even = hasattr(config, "num_hidden_layers") and hasattr(config, "hidden_size") and not hasattr(config, "depths")
    return "vision" if even else "stages"

found = {kind: of_images(kind) for kind in types("IMAGE_CLASSIFICATION", "MASKED_IMAGE_MODELING", "BACKBONE")}
for family, tasks in [
    ("encoder", ["SEQUENCE_CLASSIFICATION", "TEXT_ENCODING"]),
    ("decoder", ["CAUSAL_LM"]),
    ("encoder", ["MASKED_LM"]),
    ("encoder_decoder", ["SEQ_TO_SEQ_CAUSAL_LM"]),
]:
    found |= dict.fromkeys(types(*tasks), family)
print(json.dumps(found))
""",
}


class Published(NamedTuple):
    name: str
    """With its tag, as in `resnet18.a1_in1k`."""
    repository: str | None
    has_head: bool


@functools.cache
def catalogue(library: str) -> dict[str, Any]:
    """For each of timm's architectures: its module, its weights with the default first, and whether it has one width.

    For each of transformers' model types: its family.
    """
    folder, question = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lamina"), _ASK[library]
    path = folder / f"{library}-{importlib.metadata.version(library)}-{zlib.crc32(question.encode()):08x}.json"
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(path.read_bytes()))
    asked = subprocess.run([sys.executable, "-P", "-c", question], capture_output=True, text=True)
    if asked.returncode:
        raise InputError(f"{library} cannot be imported ({asked.stderr.strip()[-200:]}); install lamina again")
    answer = asked.stdout.splitlines()[-1]
    with contextlib.suppress(OSError):
        write_atomically(path, answer.encode())
    return dict(json.loads(answer))


def find_published(name: str) -> Published | None:
    """The weights with this tag or, with no tag, the first that are on the Hub, which timm too takes by default."""
    architecture, _, tag = name.partition(".")
    listed = {found[0]: Published(*found) for found in catalogue("timm")[architecture][1]}
    if tag and name not in listed:
        raise InputError(f"timm has no weights '{name}'; {suggest(name, listed)}")
    return listed[name] if tag else next((found for found in listed.values() if found.repository), None)
