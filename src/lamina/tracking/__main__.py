"""`python -m lamina.tracking [--follow]`: bring MLflow up to date with the journals of the inherited plan.

With `--follow` it keeps doing so until its standard input closes, which also happens if the launcher is killed.
A failure to reach MLflow is logged and never fails the study; the next run catches up.
"""

import gc
import logging
import os
import select
import sys
import time

from lamina.study.frozen import inherited_plan
from lamina.tracking import target

_PAUSE = 3.0


def main() -> int:
    for name, value in target.QUIET.items():
        os.environ.setdefault(name, value)
    gc.set_threshold(200_000)  # Importing mlflow makes many lasting objects.
    from lamina.tracking.tracker import Tracker

    # Libraries' own messages can quote the URI, and the tracker reports failures itself.
    logging.disable()
    frozen = inherited_plan()
    os.chdir(frozen.origin if target.own_server() else frozen.results.root)
    tracker = Tracker(frozen)
    while "--follow" in sys.argv:
        began = time.monotonic()
        tracker.sync(final=False)
        # At most a fifth of a core, however large the grid.
        if select.select([sys.stdin], [], [], max(_PAUSE, 4 * (time.monotonic() - began)))[0]:
            break
    return 0 if tracker.sync(final=True) else 1


if __name__ == "__main__":
    sys.exit(main())
