"""A plug-in objective that stops in mid-epoch until a test lets it go on, so that kills land at a known place."""

import os
import signal
import time
from pathlib import Path

from lamina.training.objectives import standard

CALLS = []


def gated(*arguments):
    CALLS.append(None)
    gate = Path(os.environ.get("TEST_GATE", "/nonexistent/gate"))
    if len(CALLS) == 6 and gate.exists():
        if opens_at_sigterm := gate.read_text() == "SIGTERM":
            handle = signal.getsignal(signal.SIGTERM)
            signal.signal(signal.SIGTERM, lambda *signalled: (handle(*signalled), gate.unlink(missing_ok=True)))
        gate.with_name("waiting.tmp").write_text(str(os.getpid()))
        gate.with_name("waiting.tmp").rename(gate.with_name("waiting"))
        while gate.exists():
            time.sleep(0.05)
        time.sleep(3 * opens_at_sigterm)  # Slurm signals a job more than once, and all should find it training.
    return standard(*arguments)
