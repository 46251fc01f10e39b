"""Tying a process's life to another's."""

import contextlib
import os
import threading
import time

import psutil


def end_with(pid: int) -> None:
    """End this process, at once and without cleaning up, when the process `pid` is gone."""

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            other = psutil.Process(pid)
            while other.is_running() and other.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
