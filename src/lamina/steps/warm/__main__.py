"""`python -m lamina.steps.warm SOCKET_FD PLAN MODULE...`: fork a job for each client, and tell it the outcome.

It schedules nothing. When its standard input closes, which also happens if the launcher is killed, it sees the jobs
under way to their end and leaves nothing behind.
"""

import contextlib
import json
import multiprocessing
import multiprocessing.util
import os
import shutil
import signal
import socket
import sys
import threading
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import psutil

from lamina.steps.warm import job

_FORKS = multiprocessing.get_context("forkserver")


def main() -> None:
    # A signal to every process, as `scancel` sends, is for the jobs. This must stay to report how they ended.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Python 3.11.0 would give the fork server an abstract socket, which every user can reach.
    multiprocessing.util.abstract_sockets_supported = False  # type: ignore[misc]
    os.environ[job.TO_PRELOAD] = json.dumps(sys.argv[2:])
    _FORKS.set_forkserver_preload([job.__name__, "lamina.steps.warm.preload"])
    listener = socket.socket(fileno=int(sys.argv[1]))
    folder = Path(listener.getsockname()).parent
    try:
        if _warms_up():
            _serve(listener)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        for helper in psutil.Process().children():
            helper.kill()
            helper.wait()


def _warms_up() -> bool:
    """False if the launch ends before the imports do, or if they leave a process that must not be forked."""
    trial = _FORKS.Process(target=job.check_forkable)
    starting = threading.Thread(target=trial.start, daemon=True)
    starting.start()
    while starting.is_alive():
        if wait([0], 0.05):
            return False
    if trial.pid is not None:
        trial.join()
    return trial.exitcode == 0


def _serve(listener: socket.socket) -> None:
    """In one thread, since starting a process polls all others, and two polls of one would lose its status."""
    running: dict[Any, tuple[BaseProcess, socket.socket]] = {}
    launch: list[Any] = [0, listener]
    while launch or running:
        for ready in wait([*running, *launch]):
            if ready in running:
                process, client = running.pop(ready)
                process.join()
                with client, contextlib.suppress(OSError):
                    client.sendall(f"{process.exitcode}\n".encode())
                process.close()
            elif ready == 0:
                listener.close()
                launch = []
            elif launch:
                client = listener.accept()[0]
                process = _FORKS.Process(target=job.run, args=(client,))
                process.start()
                running[process.sentinel] = process, client


if __name__ == "__main__":
    main()
