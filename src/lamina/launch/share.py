"""`python -m lamina.launch.share STEP ID`: a cluster's job that runs this step, and then the small ones that share it.

The exit status is that of the first. The launcher learns from the store how the others did.
"""

import signal
import subprocess
import sys
from pathlib import Path

from lamina.launch.folder import job_log, sharers


def main(kind: str, name: str, *options: str) -> int:
    """In the launch's folder."""
    process: subprocess.Popen[bytes] | None = None
    is_stopped = False

    def stop(*_: object) -> None:
        nonlocal is_stopped
        is_stopped = True
        if process:
            process.terminate()

    signal.signal(signal.SIGTERM, stop)
    start = [sys.executable, "-m", "lamina.steps"]
    status = (process := subprocess.Popen([*start, kind, name, *options])).wait()
    for key in Path(sharers(f"{kind}/{name}")).read_text().split():
        if is_stopped:
            break
        with Path(job_log(key)).open("w") as log:
            (process := subprocess.Popen([*start, *key.split("/"), *options], stdout=log, stderr=log)).wait()
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
