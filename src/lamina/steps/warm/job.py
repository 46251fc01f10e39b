"""What a forked process does to become a job of its own."""

import atexit
import contextlib
import json
import multiprocessing
import os
import socket
import sys
import tempfile

from lamina.lifetime import end_with
from lamina.steps.process import run_job

TO_PRELOAD = "LAMINA_PRELOAD"
"""The plan's path and the modules, as a JSON list."""


def check_forkable() -> None:
    """A driver that has been opened is of no use to a fork, which could not choose its GPUs either."""
    opened = [os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")]
    if any(path.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dxg")) for path in opened):
        sys.exit("an import has opened the GPU's driver, so jobs start cold")


def run(client: socket.socket) -> None:
    from lamina.steps.warm.preload import FROZEN

    client.set_inheritable(False)
    try:
        client.sendall(f"{os.getpid()}\n".encode())
        descriptors = socket.recv_fds(client, 1, 2)[1]
        request = json.loads(client.makefile("rb").readline())
    except (OSError, ValueError):  # It was stopped while it waited.
        sys.exit(1)
    end_with(request["client"])
    # So that Ctrl-C, Ctrl-Z and a kill of the whole launch reach the job as they reach its stand-in.
    with contextlib.suppress(OSError):
        os.setpgid(0, os.getpgid(request["client"]))
    for target, descriptor in enumerate(descriptors, 1):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    _forget_the_server()
    _use_threads(request["threads"])
    status = run_job(FROZEN, request["key"], request["threads"])
    atexit._run_exitfuncs()
    sys.exit(status)


def _forget_the_server() -> None:
    tempfile.tempdir = None
    atexit._clear()
    multiprocessing.set_start_method(None, force=True)
    # Otherwise, code that sets no seed would draw the same numbers in every job.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _use_threads(threads: int) -> None:
    """The libraries were loaded for one thread, so that they started no pool, which a fork would not inherit."""
    if threads == 1:
        return
    from threadpoolctl import threadpool_limits

    threadpool_limits({"openmp": threads, "blas": min(threads, len(os.sched_getaffinity(0)))})
    if "pyarrow" in sys.modules:
        sys.modules["pyarrow"].set_cpu_count(threads)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)
