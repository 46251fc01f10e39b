"""Run the named benchmarks, or all. Each figure is printed beside its target."""

import argparse
import multiprocessing
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import harness

DEFAULT_THREADS = ("launch", "similarity")
"""These are timed by the wall clock, as a user runs them, and need a quiet machine."""


def main() -> None:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    known = [module.name for module in modules if module.name != "harness" and not module.name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"one of: {', '.join(known)}")
    parser.add_argument("--rounds", type=int, metavar="N", help="at most this many rounds; 1 for a single pair")
    arguments = parser.parse_args()
    names = arguments.names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"unknown benchmark '{unknown[0]}'; choose from: {', '.join(known)}")
    print(harness.describe_machine())
    missed = 0
    for name in names:
        print(f"\n{name}", flush=True)
        # Libraries fix their threads when they are imported, so each benchmark has a process of its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            missed += pool.submit(harness.run_benchmark, name, name in DEFAULT_THREADS, arguments.rounds).result()
    print(f"\n{missed} missed" if missed else "\nall targets met")


if __name__ == "__main__":
    main()
