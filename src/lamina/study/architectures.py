"""The names of timm's architectures, read from its source because importing it takes seconds."""

import functools
import importlib.util
import re
from pathlib import Path

from lamina.errors import InputError, suggest

SUPPORTED_MODULES = ("vision_transformer", "deit")


def check_timm_name(name: str) -> str:
    """Refuse a name that timm lacks, or whose family lamina cannot take apart."""
    architecture = name.partition(".")[0]
    supported = [found for module in SUPPORTED_MODULES for found in _registered(module)]
    if architecture not in supported:
        raise InputError(
            f"'{architecture}' is not among the timm architectures that lamina supports (those in timm.models."
            f"{', '.join(SUPPORTED_MODULES)}); {suggest(architecture, supported)}"
        )
    return name


@functools.cache
def _registered(module: str) -> list[str]:
    spec = importlib.util.find_spec("timm")
    if spec is None or spec.origin is None:
        raise InputError("timm is not installed; install lamina with its dependencies")
    source = Path(spec.origin).parent / "models" / f"{module}.py"
    return re.findall(r"^@register_model\ndef (\w+)", source.read_text(encoding="utf-8"), flags=re.MULTILINE)
