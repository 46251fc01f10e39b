"""`python -m lamina.steps STEP ID`: what each Snakemake rule calls."""

import argparse
import os
import sys
from pathlib import Path

from lamina.steps.process import limit_threads, run_job
from lamina.steps.warm.client import hand_over


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m lamina.steps")
    parser.add_argument("step")
    parser.add_argument("id")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    key, plan = f"{arguments.step}/{arguments.id}", os.environ.get("LAMINA_PLAN")
    if plan and (status := hand_over(Path(plan), key, arguments.threads)) is not None:
        return status
    limit_threads(arguments.threads)
    from lamina.study.frozen import inherited_plan

    return run_job(inherited_plan(), key, arguments.threads)


if __name__ == "__main__":
    sys.exit(main())
