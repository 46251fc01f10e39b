"""Study deep networks layer by layer."""

import importlib
from typing import TYPE_CHECKING, Any

from lamina import shipped

if TYPE_CHECKING:
    from lamina.api import capture, layer_scores, load, plot, similarity, variability

__version__ = "0.1.0"
SNAKEFILE = str(shipped.SNAKEFILE)
"""The workflow, for Snakemake's `module` and `include`."""
__all__ = ["SNAKEFILE", "capture", "layer_scores", "load", "plot", "similarity", "variability"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `import lamina` loads neither NumPy nor torch.
    if name in __all__:
        return getattr(importlib.import_module("lamina.api"), name)
    raise AttributeError(f"module 'lamina' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
