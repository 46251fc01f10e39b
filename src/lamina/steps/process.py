"""One job as a process: its threads and its signals. The same whether it was started warm or cold."""

import gc
import math
import os
import signal
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lamina.study.frozen import FrozenPlan

_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS")


def limit_threads(threads: int) -> None:
    """For the numerical libraries that are yet to be imported. They read these once."""
    os.environ.update(dict.fromkeys(_THREADS, str(threads)))


def run_job(frozen: "FrozenPlan", key: str, threads: int) -> int:
    limit_threads(threads)
    # Importing torch makes a million lasting objects, and by default the collector scans them again and again.
    gc.set_threshold(200_000)
    last = -math.inf

    def interrupt(*_: object) -> None:
        """A stop may arrive twice, directly and passed on, and the second must not cut the cleaning up short."""
        nonlocal last
        if time.monotonic() - last > 1:
            last = time.monotonic()
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    from lamina.steps.runner import run_step

    status = run_step(frozen, key, threads)
    gc.freeze()  # Spares the scan at exit too.
    return status
