"""`lamina run --smoke`: its own results folder, and what it says at the end."""

import contextlib
import shutil
from collections.abc import Iterator

from filelock import FileLock, Timeout

from lamina.errors import InputError
from lamina.launch.terminal import OUT
from lamina.store.layout import Results


@contextlib.contextmanager
def smoke_results(real: Results) -> Iterator[Results]:
    """Empty each time, since a step that passed once says nothing of today's profile or devices."""
    smoke = Results(real.scratch / "smoke", smoke=True)
    real.scratch.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(real.scratch / "smoke.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"a smoke test is already running in {real.root}; wait, or stop it") from None
    with lock:
        shutil.rmtree(smoke.root, ignore_errors=True)
        # The commits that the real results are pinned to.
        with contextlib.suppress(FileNotFoundError):
            shutil.copytree(real.store / "hub", smoke.store / "hub")
        yield smoke


def end_smoke_test(smoke: Results, status: int) -> None:
    if status:
        OUT.print(f"The smoke test did not pass. Its logs are in {smoke.root}, until the next one.")
    else:
        shutil.rmtree(smoke.root, ignore_errors=True)
