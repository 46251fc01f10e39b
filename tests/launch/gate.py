"""A plug-in objective that stops in mid-epoch until a test lets it go on, so that kills land at a known place."""

import os
import time
from pathlib import Path

from lamina.training.objectives import standard

CALLS = []


def gated(*arguments):
    CALLS.append(None)
    gate = Path(os.environ.get("TEST_GATE", "/nonexistent/gate"))
    if len(CALLS) == 6 and gate.exists():
        gate.with_name("waiting.tmp").write_text(str(os.getpid()))
        gate.with_name("waiting.tmp").rename(gate.with_name("waiting"))
        time.sleep(float(gate.read_text() or 0))
        while gate.exists() and not gate.read_text():
            time.sleep(0.05)
    return standard(*arguments)
