"""Giving each local job GPUs of its own. Snakemake counts them, but does not say which."""

import contextlib
import os
import time
from collections.abc import Iterator

from filelock import FileLock, Timeout

from lamina.store.layout import Results
from lamina.study.machine import VISIBLE_GPUS, is_cluster_job, local_gpus


@contextlib.contextmanager
def own_gpus(results: Results, count: int) -> Iterator[None]:
    """Wait for `count` free GPUs, and hide the others from this process. A cluster's scheduler does that itself."""
    devices = local_gpus() if count and not is_cluster_job() else []
    if not count or len(devices) < count:  # With too few, the step itself says so.
        yield
        return
    folder = results.scratch / "gpus" / os.uname().nodename
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        with contextlib.ExitStack() as locks:
            mine: list[str] = []
            for device in devices:
                with contextlib.suppress(Timeout):
                    if len(mine) < count:
                        locks.enter_context(FileLock(folder / device.replace("/", "-")).acquire(blocking=False))
                        mine.append(device)
            if len(mine) == count:
                os.environ[VISIBLE_GPUS] = ",".join(mine)
                yield
                return
        time.sleep(1)
