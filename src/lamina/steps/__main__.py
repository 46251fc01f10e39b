"""`python -m lamina.steps STEP ID`: what each Snakemake rule calls."""

import argparse
import gc
import os
import signal
import sys

from lamina.steps.runner import run_step
from lamina.study.frozen import inherited_plan


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m lamina.steps")
    parser.add_argument("step")
    parser.add_argument("id")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    # Before anything imports a numerical library, which reads these once.
    for name in (
        "OMP_NUM_THREADS",
        "MKL_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "POLARS_MAX_THREADS",
        "RAYON_NUM_THREADS",
    ):
        os.environ[name] = str(arguments.threads)
    # Importing torch makes a million lasting objects, and by default the collector scans them again and again.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return run_step(inherited_plan(), f"{arguments.step}/{arguments.id}", arguments.threads)


if __name__ == "__main__":
    status = main()
    gc.freeze()  # Spares the scan at exit too.
    sys.exit(status)
