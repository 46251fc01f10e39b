"""Run the named benchmarks, or all. Each figure is printed beside its target."""

import argparse
import importlib
import os
import pkgutil
from pathlib import Path


def main() -> None:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    known = [module.name for module in modules if module.name != "harness" and not module.name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"one of: {', '.join(known)}")
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"unknown benchmark '{unknown[0]}'; choose from: {', '.join(known)}")
    # Libraries read these when they are imported. On one thread, CPU time is fair and survives a busy machine.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    missed = 0
    for name in names:
        print(f"\n{name}", flush=True)
        for figure in importlib.import_module(f"benchmarks.{name}").run():
            print(f"  {figure}", flush=True)
            missed += not figure.met
    print(f"\n{missed} missed" if missed else "\nall targets met")


if __name__ == "__main__":
    main()
