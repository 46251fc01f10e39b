"""The fork server can only be told to import, so importing this is what warms it."""

import contextlib
import gc
import importlib
import json
import os
import sys
from pathlib import Path

import lamina.steps.runner  # noqa: F401
from lamina.steps.process import limit_threads
from lamina.steps.warm.job import TO_PRELOAD
from lamina.study.frozen import FrozenPlan


def _warm_up(plan: str, *modules: str) -> FrozenPlan:
    gc.disable()
    limit_threads(1)
    frozen = FrozenPlan.load(Path(plan))
    for module in modules:
        if module.startswith("lamina."):
            # polars starts threads as it loads, and hangs in a fork. A step that needs it imports the rest itself.
            sys.modules.setdefault("polars", None)  # type: ignore[arg-type]
        # The job will meet the same error, and put it in its own log.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    if sys.modules.pop("polars", None):
        sys.exit("an import has loaded polars, so jobs start cold")
    # A collection in a job would write to every object, and so copy the pages that the jobs share.
    gc.freeze()
    gc.enable()
    return frozen


FROZEN = _warm_up(*json.loads(os.environ[TO_PRELOAD]))
