"""A job's stand-in. Every local job pays for what this imports."""

import contextlib
import hashlib
import json
import os
import re
import signal
import socket
import sys
from pathlib import Path
from typing import BinaryIO

from lamina.study.machine import is_cluster_job

_READ_AT_START = re.compile(r"(PYTHON|LD_|HF_|TORCH|PYTORCH|TRANSFORMERS|ATEN|MKL|OMP|OPENBLAS|MPL)(?!.*_NUM_THREADS)")


def address_file(plan: Path, kind: str) -> Path:
    return plan.with_name("warm") / kind


def conditions() -> str:
    """A digest of what a fork cannot change. A job that differs in it, as one on a cluster does, starts cold."""
    read = (f"{name}={value}" for name, value in sorted(os.environ.items()) if _READ_AT_START.match(name))
    return hashlib.sha256(ascii([sys.executable, os.uname().nodename, is_cluster_job(), *read]).encode()).hexdigest()


def hand_over(plan: Path, key: str, threads: int) -> int | None:
    """Have a warm process run the step. Returns its exit status, or None if none has started it."""
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
        try:
            address = json.loads(address_file(plan, key.partition("/")[0]).read_bytes())
            if address["conditions"] != conditions():
                return None
            connection.connect(address["socket"])
            job = int(replies.readline())
        except (OSError, ValueError):
            return None
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda received, _: _pass_on(received, job))
        request = {"key": key, "threads": threads, "client": os.getpid(), "folder": str(Path.cwd())}
        socket.send_fds(connection, [b"\n"], [1, 2])
        connection.sendall(json.dumps(request | {"environment": dict(os.environ)}).encode() + b"\n")
        return _end_as(replies)


def _pass_on(number: int, job: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(job, number)


def _end_as(replies: BinaryIO) -> int:
    """A job that a signal ended takes its stand-in with it, by the same signal."""
    if not (line := replies.readline()):
        print("the warm process ended before it could tell how the job did", file=sys.stderr)
        return 1
    if (status := int(line)) < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status
